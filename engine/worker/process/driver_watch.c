#include "engine/worker/process/driver_watch.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "engine/process/log_clues.h"

enum {
    KFD_REQUESTS = 'K',
    DRM_REQUESTS = 'd',
    /* RADV tries a refused submission a thousand times. Well under the life of a clue. */
    REPEAT_MS = 250,
};

static _Atomic bool watching;

void driver_watch_start(void)
{
    watching = true;
}

static void tell_refusal(void)
{
    static const char words[] = "\n" LOG_CLUE_DRIVER_REFUSED "\n";
    static _Atomic int64_t quiet_until_ms;
    int64_t now_ms = clock_now_ms();
    if (now_ms < quiet_until_ms)
        return;
    quiet_until_ms = now_ms + REPEAT_MS;
    (void)!write(STDERR_FILENO, words, sizeof words - 1);
}

/* The program's own definition is the one that its libraries get. */
int ioctl(int fd, unsigned long request, ...)
{
    static __typeof__(ioctl) *_Atomic next;
    if (!next)
        next = (__typeof__(ioctl) *)dlsym(RTLD_NEXT, "ioctl");
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    int result = next(fd, request, argument);
    bool of_gpu = _IOC_TYPE(request) == KFD_REQUESTS || _IOC_TYPE(request) == DRM_REQUESTS;
    if (result < 0 && errno == ENOMEM && of_gpu && watching) {
        tell_refusal();
        errno = ENOMEM;
    }
    return result;
}
