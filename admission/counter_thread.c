#include "admission/counter_thread.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>

#include "admission/counters/reader.h"
#include "base/clock.h"
#include "base/thread.h"

enum {
    READ_DEADLINE_MS = 1000, /* a read takes well under 1 ms on a host that is not in trouble */
    GPU_START_MS = 15000,    /* for the first reading, before which the runtime has to start */
    /* The processes and then the sources may each take a deadline. */
    SAMPLE_AGE_MAX_MS = 3 * READ_DEADLINE_MS,
    STOP_WAIT_MS = 200,
    /* A reader that is blocked outlasts its process. With none left, a process is late. */
    PROCESS_READERS_MAX = 2 * PROCESSES_MAX,
    TREE_COST_FACTOR = 50, /* measuring one tree takes about 2% of a core */
    TREE_AGE_MAX_US = 2000000,
    TREE_COST_MAX_US = 10000000, /* what took longer was blocked, and is out of date */
};

struct source_reader {
    struct reader reader;
    struct counter_thread *owner;
    enum counter_source source;
    struct readings part;
};

struct process_reader {
    struct reader reader;
    struct counters *counters;
    int64_t holder_serial; /* 0 while it is spare */
    pid_t pid, keeper_pid;
    int64_t stale_us; /* a tree takes a pass over /proc and page tables, so it serves for a while */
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
    struct sample *sample; /* NULL tells the thread to end */
    /* Ages are in the kernel's time, since memory goes on changing while the daemon is stopped. */
    int64_t asked_us;
    struct source_reader sources[COUNTERS_SOURCE_COUNT];
    struct readings parts[COUNTERS_SOURCE_COUNT]; /* the latest that came in time */
    struct process_reader processes[PROCESS_READERS_MAX];
};

static void read_source(void *data)
{
    struct source_reader *source = data;
    counters_read_source(source->owner->counters, source->source, &source->part);
    if (source->source == COUNTERS_RUNTIME)
        source->part.runtime = gpu_memory_read(source->owner->monitor);
}

static bool has_source(const struct counter_thread *counters, enum counter_source source)
{
    if (source == COUNTERS_GPU)
        return *counter_thread_gpu(counters)->pci;
    return source != COUNTERS_RUNTIME || counters->monitor;
}

static struct readings read_sources(struct counter_thread *counters, int64_t gpu_wait_ms)
{
    int64_t start_ms = clock_now_ms();
    for (enum counter_source source = 0; source < COUNTERS_SOURCE_COUNT; source++)
        if (has_source(counters, source))
            reader_ask(&counters->sources[source].reader);
    bool late[COUNTERS_SOURCE_COUNT];
    for (enum counter_source source = 0; source < COUNTERS_SOURCE_COUNT; source++) {
        bool of_gpu = source == COUNTERS_GPU || source == COUNTERS_RUNTIME;
        bool fresh = reader_await(&counters->sources[source].reader,
                                  start_ms + (of_gpu ? gpu_wait_ms : READ_DEADLINE_MS));
        if (fresh)
            counters->parts[source] = counters->sources[source].part;
        late[source] = !fresh && has_source(counters, source);
    }
    return counters_combine(counters->parts, late);
}

static void read_process(void *data)
{
    struct process_reader *process = data;
    int64_t start_us = clock_kernel_us();
    if (!process->keeper_pid) {
        process->found = counters_read_process(process->counters, process->pid, &process->usage);
    } else if (start_us >= process->stale_us) {
        process->found =
            counters_read_tree(process->counters, process->keeper_pid, &process->usage);
        int64_t cost_us = clock_kernel_us() - start_us;
        if (cost_us < TREE_COST_MAX_US)
            process->stale_us =
                start_us + cost_us + MIN(cost_us * TREE_COST_FACTOR, TREE_AGE_MAX_US);
    }
}

static struct process_reader *find_reader(struct counter_thread *counters, int64_t holder_serial)
{
    for (size_t i = 0; i < PROCESS_READERS_MAX; i++)
        if (counters->processes[i].holder_serial == holder_serial)
            return &counters->processes[i];
    return NULL;
}

static void free_unused_readers(struct counter_thread *counters, const struct sample *sample)
{
    for (size_t i = 0; i < PROCESS_READERS_MAX; i++) {
        struct process_reader *process = &counters->processes[i];
        bool wanted = false;
        for (size_t j = 0; j < sample->process_count; j++)
            wanted |= sample->processes[j].holder_serial == process->holder_serial &&
                      sample->processes[j].pid == process->pid &&
                      sample->processes[j].keeper_pid == process->keeper_pid;
        if (!wanted && process->holder_serial && !reader_is_busy(&process->reader))
            process->holder_serial = 0;
    }
}

/* NULL if none is left. */
static struct process_reader *assign_reader(struct counter_thread *counters,
                                            const struct sampled_process *wanted)
{
    struct process_reader *process = find_reader(counters, wanted->holder_serial);
    if (process)
        return process;
    process = find_reader(counters, 0);
    if (process) {
        process->holder_serial = wanted->holder_serial;
        process->pid = wanted->pid;
        process->keeper_pid = wanted->keeper_pid;
        process->stale_us = 0;
    }
    return process;
}

static void read_processes(struct counter_thread *counters, struct sample *sample)
{
    struct process_reader *readers[PROCESSES_MAX];
    size_t count = sample->process_count;
    free_unused_readers(counters, sample);
    for (size_t i = 0; i < count; i++) {
        readers[i] = assign_reader(counters, &sample->processes[i]);
        if (readers[i])
            reader_ask(&readers[i]->reader);
    }
    int64_t deadline_ms = clock_now_ms() + READ_DEADLINE_MS;
    for (size_t i = 0; i < count; i++) {
        struct sampled_process *out = &sample->processes[i];
        out->late = !readers[i] || !reader_await(&readers[i]->reader, deadline_ms);
        out->found = !out->late && readers[i]->found;
        if (out->found)
            out->usage = readers[i]->usage;
    }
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
        read_processes(counters, sample);
        sample->readings = read_sources(counters, READ_DEADLINE_MS);
        mailbox_send(counters->mailbox, (struct message){.kind = MESSAGE_SAMPLED});
    }
}

/* HIP's view can lower amdgpu's counters. On any other GPU, the runtime's view is all there is. */
static int open_monitor(struct counter_thread *counters, const struct engine_device *device,
                        struct fault *fault)
{
    bool only_view = device->backend != ENGINE_BACKEND_CPU && !*counter_thread_gpu(counters)->pci;
    if (!only_view && device->backend != ENGINE_BACKEND_HIP)
        return 0;
    counters->monitor = gpu_memory_open(device);
    return counters->monitor ? 0 : fault_no_memory(fault);
}

static void prepare_readers(struct counter_thread *counters)
{
    for (enum counter_source source = 0; source < COUNTERS_SOURCE_COUNT; source++) {
        struct source_reader *each = &counters->sources[source];
        *each = (struct source_reader){
            .reader = {.read = read_source, .data = each}, .owner = counters, .source = source};
        counters->parts[source] = READINGS_NONE;
    }
    for (size_t i = 0; i < PROCESS_READERS_MAX; i++) {
        struct process_reader *each = &counters->processes[i];
        *each = (struct process_reader){.reader = {.read = read_process, .data = each},
                                        .counters = counters->counters};
    }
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
    prepare_readers(counters);
    *out_first = read_sources(counters, GPU_START_MS);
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
    int64_t deadline_ms = clock_now_ms() + STOP_WAIT_MS;
    /* First, because its process dies with the thread that started it. */
    bool stopped = !reader_is_busy(&counters->sources[COUNTERS_RUNTIME].reader);
    if (stopped)
        gpu_memory_close(counters->monitor);
    for (enum counter_source source = 0; source < COUNTERS_SOURCE_COUNT; source++)
        stopped &= reader_stop(&counters->sources[source].reader, deadline_ms);
    for (size_t i = 0; i < PROCESS_READERS_MAX; i++)
        stopped &= reader_stop(&counters->processes[i].reader, deadline_ms);
    if (!stopped)
        return;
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
    counters->asked_us = clock_kernel_us();
    sem_post(&counters->asked);
}

void counter_thread_check_age(const struct counter_thread *counters, struct sample *sample)
{
    if ((clock_kernel_us() - counters->asked_us) / 1000 < SAMPLE_AGE_MAX_MS)
        return;
    bool late[COUNTERS_SOURCE_COUNT];
    for (enum counter_source source = 0; source < COUNTERS_SOURCE_COUNT; source++)
        late[source] = has_source(counters, source);
    sample->readings = counters_combine(counters->parts, late);
    for (size_t i = 0; i < sample->process_count; i++) {
        sample->processes[i].late = true;
        sample->processes[i].found = false;
    }
}
