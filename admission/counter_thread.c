#include "admission/counter_thread.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    GAUGE_START_MS = 15000,
    GAUGE_RETRY_US = 20000,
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

struct sampler {
    struct counters *counters;
    struct engine_gauge *gauge; /* or NULL */
    const struct mailbox *mailbox;
    pthread_t thread;
    bool running;
    sem_t asked;
    struct sample *sample;                  /* NULL tells the thread to end */
    struct tree_reading trees[ENGINES_MAX]; /* in the order of the sample */
};

static void read_globals(struct sampler *sampler, struct readings *out)
{
    counters_read(sampler->counters, out);
    if (sampler->gauge)
        out->runtime = engine_gauge_read(sampler->gauge);
}

static bool read_engine(struct sampler *sampler, size_t index, struct process_usage *out)
{
    pid_t keeper_pid = sampler->sample->processes[index].keeper_pid;
    if (!keeper_pid)
        return counters_read_process(sampler->counters, sampler->sample->processes[index].pid, out);
    struct tree_reading *tree = &sampler->trees[index];
    int64_t start_us = clock_now_us();
    if (tree->keeper_pid != keeper_pid || start_us >= tree->stale_us) {
        tree->keeper_pid = keeper_pid;
        tree->found = counters_read_tree(sampler->counters, keeper_pid, &tree->usage);
        int64_t life_us = (clock_now_us() - start_us) * TREE_COST_FACTOR;
        tree->stale_us = start_us + MIN(life_us, TREE_AGE_MAX_US);
    }
    *out = tree->usage;
    return tree->found;
}

static void *run(void *argument)
{
    struct sampler *sampler = argument;
    for (;;) {
        if (sem_wait(&sampler->asked) < 0)
            continue;
        struct sample *sample = sampler->sample;
        if (!sample)
            return NULL;
        for (size_t i = 0; i < sample->process_count; i++)
            sample->processes[i].found = read_engine(sampler, i, &sample->processes[i].usage);
        read_globals(sampler, &sample->readings);
        mailbox_send(sampler->mailbox, (struct message){.kind = MESSAGE_SAMPLED});
    }
}

/* HIP's view can lower amdgpu's counters. On any other GPU, the runtime's view is all there is,
 * so the first load must not be decided without it. */
static int open_gauge(struct sampler *sampler, const struct engine_device *device,
                      struct fault *fault)
{
    bool only_view = device->backend != ENGINE_BACKEND_CPU && !*sampler_gpu(sampler)->pci;
    if (!only_view && device->backend != ENGINE_BACKEND_HIP)
        return 0;
    sampler->gauge = engine_gauge_open(device);
    if (!sampler->gauge)
        return fault_no_memory(fault);
    int64_t deadline_ms = clock_now_ms() + GAUGE_START_MS;
    while (only_view && engine_gauge_read(sampler->gauge).free_bytes < 0 &&
           clock_now_ms() < deadline_ms)
        usleep(GAUGE_RETRY_US);
    return 0;
}

static int start(struct sampler *sampler, const struct config *config,
                 const struct engine_device *device, struct readings *out_first,
                 struct fault *fault)
{
    sampler->counters =
        counters_open(config->probe_root, *config->gpu ? config->gpu : device->pci,
                      device->backend == ENGINE_BACKEND_CPU, config->gpu_pool, fault);
    if (!sampler->counters || open_gauge(sampler, device, fault) < 0)
        return -1;
    read_globals(sampler, out_first);
    sampler->running = pthread_create(&sampler->thread, NULL, run, sampler) == 0;
    return sampler->running ? 0 : fault_no_memory(fault);
}

struct sampler *sampler_start(const struct config *config, const struct engine_device *device,
                              const struct mailbox *mailbox, struct readings *out_first,
                              struct fault *fault)
{
    struct sampler *sampler = calloc(1, sizeof *sampler);
    if (!sampler) {
        fault_no_memory(fault);
        return NULL;
    }
    sampler->mailbox = mailbox;
    sem_init(&sampler->asked, 0, 0);
    if (start(sampler, config, device, out_first, fault) == 0)
        return sampler;
    sampler_stop(sampler);
    return NULL;
}

void sampler_stop(struct sampler *sampler)
{
    if (!sampler)
        return;
    if (sampler->running) {
        sampler_take(sampler, NULL);
        pthread_join(sampler->thread, NULL);
    }
    if (sampler->gauge)
        engine_gauge_close(sampler->gauge);
    if (sampler->counters)
        counters_close(sampler->counters);
    free(sampler);
}

const struct counted_gpu *sampler_gpu(const struct sampler *sampler)
{
    return counters_gpu(sampler->counters);
}

void sampler_take(struct sampler *sampler, struct sample *sample)
{
    sampler->sample = sample;
    sem_post(&sampler->asked);
}
