/* The resident process that reads the GPU runtime's memory figures. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/interface/device.h"
#include "engine/process/patience.h"

enum {
    HANG_MS = 30000,
    RESTART_PAUSE_MS = 5000,
    EXIT_WAIT_MS = 1000,
};

struct gpu_memory {
    struct engine_device device;
    struct child child;
    bool running;
    int64_t restart_ms; /* the earliest next start */
};

static void ask(struct gpu_memory *monitor)
{
    child_send(&monitor->child, &(struct control_message){.kind = CONTROL_GPU_MEMORY,
                                                          .options = {
                                                              .backend = monitor->device.backend,
                                                              .pci = monitor->device.pci,
                                                          }});
}

static void start(struct gpu_memory *monitor)
{
    if (monitor->device.backend == ENGINE_BACKEND_CPU || clock_now_ms() < monitor->restart_ms)
        return;
    struct fault fault;
    monitor->restart_ms = clock_now_ms() + RESTART_PAUSE_MS;
    monitor->running = child_start(&monitor->child, "gpu-memory", NULL, -1, &fault) == 0;
    if (!monitor->running)
        log_debug("gpu-memory: %s", fault.message);
}

struct gpu_memory *gpu_memory_open(const struct engine_device *device)
{
    struct gpu_memory *monitor = calloc(1, sizeof *monitor);
    if (monitor)
        monitor->device = *device;
    return monitor;
}

struct engine_memory gpu_memory_read(struct gpu_memory *monitor)
{
    if (!monitor->running)
        start(monitor);
    if (monitor->running)
        ask(monitor);
    while (monitor->running) {
        struct control_message message;
        enum child_news news = child_wait_patiently(&monitor->child, HANG_MS, &message);
        if (news == CHILD_MESSAGE && message.kind == CONTROL_MEMORY)
            return message.memory;
        if (news == CHILD_FAILED) {
            log_debug("gpu-memory: %s", message.failed.message);
        } else if (news == CHILD_EXITED) {
            child_close(&monitor->child);
            monitor->running = false;
        } else if (news == CHILD_LATE) {
            child_kill(&monitor->child);
        }
    }
    return (struct engine_memory){-1, -1};
}

void gpu_memory_close(struct gpu_memory *monitor)
{
    if (monitor && monitor->running) {
        child_end(&monitor->child, clock_now_ms() + EXIT_WAIT_MS);
        child_close(&monitor->child);
    }
    free(monitor);
}
