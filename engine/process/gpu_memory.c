/* The resident process that reads the GPU runtime's memory figures. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/process/child.h"

enum {
    ANSWER_WAIT_MS = 200,
    HANG_MS = 30000,
    RESTART_PAUSE_MS = 5000,
    EXIT_WAIT_MS = 1000,
};

struct engine_gauge {
    struct engine_device device;
    struct child child;
    bool running;
    int64_t asked_ms;   /* when the unanswered question went out, or 0 */
    int64_t restart_ms; /* the earliest next start */
};

static void ask(struct engine_gauge *gauge)
{
    child_send(&gauge->child, &(struct control_message){.kind = CONTROL_GAUGE,
                                                        .options = {
                                                            .backend = gauge->device.backend,
                                                            .pci = gauge->device.pci,
                                                        }});
    gauge->asked_ms = clock_now_ms();
}

static void start(struct engine_gauge *gauge)
{
    if (gauge->device.backend == ENGINE_BACKEND_CPU || clock_now_ms() < gauge->restart_ms)
        return;
    struct fault fault;
    gauge->restart_ms = clock_now_ms() + RESTART_PAUSE_MS;
    gauge->asked_ms = 0;
    gauge->running = child_start(&gauge->child, "gauge", NULL, -1, &fault) == 0;
    if (!gauge->running)
        log_debug("gauge: %s", fault.message);
}

struct engine_gauge *engine_gauge_open(const struct engine_device *device)
{
    struct engine_gauge *gauge = calloc(1, sizeof *gauge);
    if (gauge)
        gauge->device = *device;
    return gauge;
}

struct engine_memory engine_gauge_read(struct engine_gauge *gauge)
{
    int64_t deadline_ms = clock_now_ms() + ANSWER_WAIT_MS;
    if (!gauge->running)
        start(gauge);
    while (gauge->running) {
        /* The answer to an earlier call's question is out of date. */
        bool fresh = !gauge->asked_ms;
        if (fresh)
            ask(gauge);
        struct control_message message;
        enum child_news news = child_wait(&gauge->child, -1, deadline_ms, &message);
        if (news == CHILD_MESSAGE && message.kind == CONTROL_MEMORY) {
            gauge->asked_ms = 0;
            if (fresh)
                return message.memory;
        } else if (news == CHILD_FAILED) {
            log_debug("gauge: %s", message.failed.message);
        } else if (news == CHILD_EXITED) {
            child_close(&gauge->child);
            gauge->running = false;
        } else if (news == CHILD_LATE) {
            if (clock_now_ms() - gauge->asked_ms > HANG_MS)
                child_kill(&gauge->child);
            break;
        }
    }
    return (struct engine_memory){-1, -1};
}

void engine_gauge_close(struct engine_gauge *gauge)
{
    if (gauge && gauge->running) {
        child_end(&gauge->child, clock_now_ms() + EXIT_WAIT_MS);
        child_close(&gauge->child);
    }
    free(gauge);
}
