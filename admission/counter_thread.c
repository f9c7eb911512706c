#include "admission/counter_thread.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"

enum {
    MONITOR_START_MS = 15000,
    MONITOR_RETRY_US = 20000,
    TREE_COST_FACTOR = 50, /* measuring one tree takes about 2% of a core */
    TREE_AGE_MAX_US = 2000000,
};

/* A tree takes a pass over /proc and over page tables, so its reading serves for a while. */
struct tree_reading {
    pid_t keeper_pid;
    int64_t stale_us;
    bool found;
    struct process_usage usage;
};

struct counter_thread {
    struct counters *counters;
    struct gpu_memory *monitor; /* or NULL */
    const struct mailbox *mailbox;
    pthread_t thread;
    bool running;
    sem_t asked;
    struct sample *sample;                  /* NULL tells the thread to end */
    struct tree_reading trees[ENGINES_MAX]; /* in the order of the sample */
};

static void read_globals(struct counter_thread *counters, struct readings *out)
{
    counters_read(counters->counters, out);
    if (counters->monitor)
        out->runtime = gpu_memory_read(counters->monitor);
}

static bool read_engine(struct counter_thread *counters, size_t index, struct process_usage *out)
{
    pid_t keeper_pid = counters->sample->processes[index].keeper_pid;
    if (!keeper_pid)
        return counters_read_process(counters->counters, counters->sample->processes[index].pid,
                                     out);
    struct tree_reading *tree = &counters->trees[index];
    int64_t start_us = clock_now_us();
    if (tree->keeper_pid != keeper_pid || start_us >= tree->stale_us) {
        tree->keeper_pid = keeper_pid;
        tree->found = counters_read_tree(counters->counters, keeper_pid, &tree->usage);
        int64_t life_us = (clock_now_us() - start_us) * TREE_COST_FACTOR;
        tree->stale_us = start_us + MIN(life_us, TREE_AGE_MAX_US);
    }
    *out = tree->usage;
    return tree->found;
}

static void *run(void *argument)
{
    struct counter_thread *counters = argument;
    for (;;) {
        if (sem_wait(&counters->asked) < 0)
            continue;
        struct sample *sample = counters->sample;
        if (!sample)
            return NULL;
        for (size_t i = 0; i < sample->process_count; i++)
            sample->processes[i].found = read_engine(counters, i, &sample->processes[i].usage);
        read_globals(counters, &sample->readings);
        mailbox_send(counters->mailbox, (struct message){.kind = MESSAGE_SAMPLED});
    }
}

/* HIP's view can lower amdgpu's counters. On any other GPU, the runtime's view is all there is,
 * so the first load must not be decided without it. */
static int open_monitor(struct counter_thread *counters, const struct engine_device *device,
                        struct fault *fault)
{
    bool only_view = device->backend != ENGINE_BACKEND_CPU && !*counter_thread_gpu(counters)->pci;
    if (!only_view && device->backend != ENGINE_BACKEND_HIP)
        return 0;
    counters->monitor = gpu_memory_open(device);
    if (!counters->monitor)
        return fault_no_memory(fault);
    int64_t deadline_ms = clock_now_ms() + MONITOR_START_MS;
    while (only_view && gpu_memory_read(counters->monitor).free_bytes < 0 &&
           clock_now_ms() < deadline_ms)
        usleep(MONITOR_RETRY_US);
    return 0;
}

static int start(struct counter_thread *counters, const struct config *config,
                 const struct engine_device *device, struct readings *out_first,
                 struct fault *fault)
{
    counters->counters =
        counters_open(config->probe_root, *config->gpu ? config->gpu : device->pci,
                      device->backend == ENGINE_BACKEND_CPU, config->gpu_pool, fault);
    if (!counters->counters || open_monitor(counters, device, fault) < 0)
        return -1;
    read_globals(counters, out_first);
    counters->running = thread_start(&counters->thread, "counters", 0, run, counters) == 0;
    return counters->running ? 0 : fault_no_memory(fault);
}

struct counter_thread *counter_thread_start(const struct config *config,
                                            const struct engine_device *device,
                                            const struct mailbox *mailbox,
                                            struct readings *out_first, struct fault *fault)
{
    struct counter_thread *counters = calloc(1, sizeof *counters);
    if (!counters) {
        fault_no_memory(fault);
        return NULL;
    }
    counters->mailbox = mailbox;
    sem_init(&counters->asked, 0, 0);
    if (start(counters, config, device, out_first, fault) == 0)
        return counters;
    counter_thread_stop(counters);
    return NULL;
}

void counter_thread_stop(struct counter_thread *counters)
{
    if (!counters)
        return;
    if (counters->running) {
        counter_thread_take(counters, NULL);
        pthread_join(counters->thread, NULL);
    }
    if (counters->monitor)
        gpu_memory_close(counters->monitor);
    if (counters->counters)
        counters_close(counters->counters);
    free(counters);
}

const struct counted_gpu *counter_thread_gpu(const struct counter_thread *counters)
{
    return counters_gpu(counters->counters);
}

void counter_thread_take(struct counter_thread *counters, struct sample *sample)
{
    counters->sample = sample;
    sem_post(&counters->asked);
}
