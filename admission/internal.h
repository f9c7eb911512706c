/* What the admission thread and the tickets share. */
#ifndef ADMISSION_INTERNAL_H
#define ADMISSION_INTERNAL_H

#include <pthread.h>
#include <stdatomic.h>

#include "admission/admission.h"
#include "admission/counter_thread.h"
#include "admission/history.h"
#include "admission/report/report.h"
#include "admission/store/store.h"

enum {
    PLANNED_KEYS_MAX = 256
};

enum {
    CONTEXTS_MAX = 4 * ENGINES_MAX
};

/* Of a model that has another than its spec's. */
struct context_in_force {
    uint64_t key;
    int32_t context;
};

struct admission {
    struct config *config; /* the first; the store borrows its folder */
    struct mailbox mailbox;
    struct store store;
    struct counter_thread *counters;
    pthread_t thread;

    /* The thread's own. */
    struct core *core;
    struct config *reloaded; /* the one that the core borrows, or NULL for the first */
    struct sample sample;
    bool sampling;
    bool quitting;

    atomic_int queued, max_queue;
    atomic_bool closed;
    _Atomic int64_t beat_ms; /* when a sample was last taken in */
    /* Spec keys that the core has a plan for, by key modulo the size. It only saves a read. */
    _Atomic uint64_t planned_keys[PLANNED_KEYS_MAX];

    pthread_mutex_t health_lock;
    struct health health;
    struct history history;
    struct context_in_force contexts[CONTEXTS_MAX];
    size_t context_count;
};

struct ticket {
    struct request request; /* first, so that the core's pointer is the ticket's */
    struct admission *admission;
    int fd;
    bool queued;
    /* The admission thread writes the rest, and then `state`. */
    _Atomic enum ticket_state state;
    atomic_bool loading;
    struct engine *engine;
    const struct engine_model *model;
    struct admission_snapshot *snapshot;
};

/* On the admission thread. */
void ticket_publish(struct core *core, struct request *request);
/* Wakes the tickets whose engine has begun to start, or has stopped short of a load. */
void ticket_publish_loads(struct core *core);
void ticket_free(struct ticket *ticket);

#endif
