#include "tests/doubles/gpu/queues.h"

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "tests/doubles/gpu/buffers.h"
#include "tests/doubles/gpu/events.h"
#include "tests/doubles/gpu/interpose.h"
#include "tests/doubles/gpu/kernels.h"

enum {
    QUEUES_MAX = 64,
    BUSY_POLLS = 200, /* since the last packet */
    BUSY_POLL_US = 50,
    IDLE_POLL_US = 2000,
};

static struct queue {
    bool live, computes;
    uint64_t ring, ring_bytes, read_pointer, write_pointer;
} queues[QUEUES_MAX];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

uint64_t queues_now_ticks(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return ((uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec) / GPU_TICK_NS;
}

/* ---- Compute queues, in HSA's packet format ---- */

enum {
    PACKET_EMPTY = 1,
    PACKET_DISPATCH = 2,
    PACKET_BARRIER = 3,
};

struct signal {
    int64_t kind;
    _Atomic int64_t value;
    uint64_t mailbox;
    uint32_t event_id, reserved;
    uint64_t start_ticks, end_ticks;
};

struct packet {
    _Atomic uint16_t header;
    union {
        struct {
            uint64_t grid[3], descriptor;
            const uint64_t *arguments;
        };
        struct signal *awaited[5];
    };
    uint64_t reserved;
    struct signal *completion;
};

static void complete(struct signal *signal)
{
    /* Its owner may free it as soon as the value falls. */
    bool wakes = signal->mailbox;
    uint32_t event_id = signal->event_id;
    signal->start_ticks = queues_now_ticks();
    signal->end_ticks = signal->start_ticks + 1;
    signal->value--;
    if (wakes)
        events_set(event_id);
}

/* Each of these returns whether it got through the packet at `position`. */
static bool step_compute(const struct queue *queue, uint64_t position)
{
    struct packet *packet = memory_at(queue->ring + position * sizeof *packet % queue->ring_bytes);
    int type = packet->header & 0xff;
    if (type == PACKET_EMPTY)
        return false;
    for (size_t i = 0; type == PACKET_BARRIER && i < 5; i++) {
        if (packet->awaited[i] && packet->awaited[i]->value)
            return false;
    }
    if (type == PACKET_DISPATCH)
        kernels_run(packet->descriptor, packet->arguments);
    struct signal *completion = packet->completion;
    packet->header = PACKET_EMPTY;
    VALUE_AT(uint64_t, queue->read_pointer) = position + 1;
    if (completion)
        complete(completion);
    return true;
}

/* ---- The copy engine's queues ---- */

enum {
    SDMA_NOTHING = 0,
    SDMA_COPY = 1,
    SDMA_FENCE = 5,
    SDMA_TRAP = 6,
    SDMA_POLL = 8,
    SDMA_ATOMIC_ADD = 10,
    SDMA_FILL = 11,
    SDMA_TIMESTAMP = 13,
    SDMA_FLUSH_CACHES = 17,
};

static uint64_t wide(const uint32_t *words)
{
    return words[0] | (uint64_t)words[1] << 32;
}

/* The packet's length in words, or 0 while it waits. */
static uint32_t run_sdma(const uint32_t *words)
{
    switch (words[0] & 0xff) {
    case SDMA_NOTHING:
        return 1 + (words[0] >> 16 & 0x3fff);
    case SDMA_COPY:
        memmove(memory_at(wide(words + 5)), memory_at(wide(words + 3)),
                (words[1] & 0x3fffffff) + 1);
        return 7;
    case SDMA_FENCE:
        VALUE_AT(uint32_t, wide(words + 1)) = words[3];
        return 4;
    case SDMA_TRAP:
        events_set(words[1] & 0xfffffff);
        return 2;
    case SDMA_POLL: /* of memory if the top bit is set, else of a register */
        return words[0] >> 31 && (VALUE_AT(uint32_t, wide(words + 1)) & words[4]) != words[3] ? 0
                                                                                              : 6;
    case SDMA_ATOMIC_ADD:
        *(_Atomic uint64_t *)memory_at(wide(words + 1)) += wide(words + 3);
        return 8;
    case SDMA_FILL:
        buffers_fill(wide(words + 1), (words[4] & 0x3ffffc) + 4, &words[3], sizeof words[3]);
        return 5;
    case SDMA_TIMESTAMP:
        VALUE_AT(uint64_t, wide(words + 1)) = queues_now_ticks();
        return 3;
    case SDMA_FLUSH_CACHES:
        return 5;
    default:
        fprintf(stderr, "the GPU double does not know the SDMA packet %#x\n", words[0]);
        abort();
    }
}

static bool step_sdma(const struct queue *queue, uint64_t position)
{
    uint32_t words = run_sdma(memory_at(queue->ring + position % queue->ring_bytes));
    VALUE_AT(uint64_t, queue->read_pointer) = position + words * sizeof(uint32_t);
    return words > 0;
}

/* ---- Running them ---- */

static bool step(const struct queue *queue)
{
    uint64_t position = VALUE_AT(uint64_t, queue->read_pointer);
    if (position >= VALUE_AT(uint64_t, queue->write_pointer))
        return false;
    return queue->computes ? step_compute(queue, position) : step_sdma(queue, position);
}

static void *run(void *unused)
{
    for (uint64_t idle_polls = 0;;) {
        bool worked = false;
        pthread_mutex_lock(&lock);
        for (size_t i = 0; i < QUEUES_MAX; i++)
            worked |= queues[i].live && step(&queues[i]);
        pthread_mutex_unlock(&lock);
        idle_polls = worked ? 0 : idle_polls + 1;
        if (idle_polls)
            usleep(idle_polls < BUSY_POLLS ? BUSY_POLL_US : IDLE_POLL_US);
    }
    return unused;
}

int queues_create(struct kfd_ioctl_create_queue_args *request)
{
    static bool running;
    pthread_t thread;
    uint32_t id = 0;
    pthread_mutex_lock(&lock);
    while (id < QUEUES_MAX && queues[id].live)
        id++;
    running = running || pthread_create(&thread, NULL, run, NULL) == 0;
    bool created = running && id < QUEUES_MAX;
    if (created)
        queues[id] = (struct queue){
            .live = true,
            .computes = request->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE_AQL,
            .ring = request->ring_base_address,
            .ring_bytes = request->ring_size,
            .read_pointer = request->read_pointer_address,
            .write_pointer = request->write_pointer_address,
        };
    pthread_mutex_unlock(&lock);
    request->queue_id = id;
    request->doorbell_offset = id * sizeof(uint64_t);
    return created ? 0 : ENOSPC;
}

int queues_destroy(uint32_t id)
{
    if (id >= QUEUES_MAX)
        return EINVAL;
    pthread_mutex_lock(&lock);
    queues[id].live = false;
    pthread_mutex_unlock(&lock);
    return 0;
}
