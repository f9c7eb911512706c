/* Stands where roomd-engine would, and misbehaves to order. The script is in $SCRIPT_<backend>:
 * words that are acted on in turn. After the last it waits to be killed. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/version.h"
#include "engine/protocol/control.h"

static struct wire_reader reader;

static void say(struct control_message message)
{
    struct buf out = {0};
    control_put(&out, &message);
    if (wire_flush(&out, &(size_t){0}, CONTROL_FD) != WIRE_OK)
        _exit(1);
    buf_free(&out);
}

static struct control_message hear(void)
{
    struct control_message message;
    poll(&(struct pollfd){.fd = CONTROL_FD, .events = POLLIN}, 1, -1);
    if (control_read(&reader, CONTROL_FD, &message) != WIRE_OK)
        _exit(1);
    return message;
}

static void act(const char *word, const char *value, enum engine_backend backend)
{
    static const char *const signals[CONTROL_KIND_COUNT] = {
        [CONTROL_READING] = "reading", [CONTROL_READY] = "ready", [CONTROL_WORKING] = "working"};
    for (int kind = 0; kind < CONTROL_KIND_COUNT; kind++) {
        if (signals[kind] && !strcmp(word, signals[kind]))
            say((struct control_message){.kind = kind});
    }
    if (!strcmp(word, "hello")) {
        say((struct control_message){.kind = CONTROL_HELLO,
                                     .version = value ? value : ROOMD_BUILD});
    } else if (!strcmp(word, "device")) {
        struct engine_device device = {.backend = backend, .architecture = "gfx1151"};
        COPY_TEXT(device.name, value ? value : "Radeon 8060S");
        say((struct control_message){.kind = CONTROL_DEVICE, .device = device});
    } else if (!strcmp(word, "print")) {
        (void)fprintf(stderr, "%s\n", value ? value : "");
    } else if (!strcmp(word, "abort")) {
        abort();
    } else if (!strcmp(word, "exit")) {
        _exit(3);
    } else if (!strcmp(word, "spin")) {
        while (usleep(10000) == 0)
            say((struct control_message){.kind = CONTROL_BUSY});
    } else if (!strcmp(word, "crawl")) { /* a new page each 10 ms */
        for (long pages = value ? strtol(value, NULL, 10) : 0; pages > 0; pages--) {
            *(char *)mmap(NULL, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
            usleep(10000);
        }
    } else if (!strcmp(word, "gpu_memory")) {
        for (int64_t answers = 1;; answers++, hear())
            say((struct control_message){.kind = CONTROL_MEMORY, .memory = {getpid(), answers}});
    }
}

int main(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    enum engine_backend backend = hear().options.backend;
    char name[32];
    (void)snprintf(name, sizeof name, "SCRIPT_%s", engine_backend_name(backend));
    char *script = getenv(name);
    if (!script)
        _exit(2);
    for (char *value; (value = strsep(&script, ";"));) {
        const char *word = strsep(&value, "=");
        act(word, value, backend);
    }
    pause();
    return 0;
}
