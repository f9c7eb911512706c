/* An LD_PRELOAD library in which a disk hangs. While the file that STALL names exists, opening or
 * syncing a path that contains that file's text does not return, and nor does pread on a thread
 * whose name contains it. Each call that is held up leaves a file called STALL.held. */
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static int plain_open(const char *path, int flags, mode_t mode)
{
    return (int)syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

static bool is_stalled(const char *control, const char *path)
{
    char part[PATH_MAX] = "";
    int fd = plain_open(control, O_RDONLY | O_CLOEXEC, 0);
    if (fd < 0)
        return false;
    ssize_t size_bytes = read(fd, part, sizeof part - 1);
    close(fd);
    return size_bytes > 0 && strstr(path, part);
}

static void hold_up(const char *path)
{
    const char *control = getenv("STALL");
    if (!control || !is_stalled(control, path))
        return;
    char held[PATH_MAX];
    (void)snprintf(held, sizeof held, "%s.held", control);
    close(plain_open(held, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    while (is_stalled(control, path))
        usleep(10000);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved */
int open(const char *path, int flags, ...)
{
    va_list args;
    va_start(args, flags);
    mode_t mode = flags & (O_CREAT | O_TMPFILE) ? va_arg(args, mode_t) : 0;
    va_end(args);
    if (!(flags & O_PATH)) /* which reads nothing from the disk */
        hold_up(path);
    return plain_open(path, flags, mode);
}

int fsync(int fd)
{
    char link[64];
    char path[PATH_MAX] = "";
    (void)snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) > 0)
        hold_up(path);
    return (int)syscall(SYS_fsync, fd);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved */
ssize_t pread(int fd, void *out, size_t size_bytes, off_t offset)
{
    char thread[16] = "";
    prctl(PR_GET_NAME, thread);
    hold_up(thread);
    return syscall(SYS_pread64, fd, out, size_bytes, offset);
}
