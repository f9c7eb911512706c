/* Admission's state at one moment, as plain data that any thread may read. A ticket's snapshot
 * has the parts that its request asked about; the rest is zero. */
#ifndef ADMISSION_REPORT_SNAPSHOT_H
#define ADMISSION_REPORT_SNAPSHOT_H

#include "admission/budget/budget.h"
#include "admission/core/events.h"
#include "base/arena.h"
#include "base/prometheus.h"

enum model_state {
    MODEL_STATE_UNLOADED,
    MODEL_STATE_LOADING,
    MODEL_STATE_READY,
    MODEL_STATE_DRAINING,
    MODEL_STATE_UNLOADING,
    MODEL_STATE_FAILED,
    MODEL_STATE_COUNT
};

const char *model_state_name(enum model_state state);

struct peer_status {
    const char *url;
    int64_t layers;
    struct need need;
};

/* The names that share an engine point to the same one. */
struct engine_status {
    const char *charged_to; /* the name that its bytes are listed under */
    pid_t pid;              /* 0 until it has started */
    struct need need, held, peak;
    int32_t context; /* 0 while it only plans; may be CONTEXT_UNKNOWN */
    float progress;
    int64_t idle_ms;
    int64_t idle_ttl_ms;           /* 0 if idleness does not unload it */
    int32_t layers, device_layers; /* 0 if it does not say */
    const struct peer_status *peers;
    size_t peer_count; /* 0 unless it is split */
};

/* One name. While its file or settings change, it is listed twice, the newer version later. */
struct model_status {
    const char *id;
    enum model_state state;
    const char *const *names; /* of all that share its load, itself too */
    size_t name_count;        /* 0 if it shares with none */
    bool pinned;              /* by any of them */
    int32_t priority;
    int requests; /* being answered under this name */

    const struct engine_status *engine; /* NULL if it is unloaded or failed; then: */
    bool planned;
    struct need plan, last_peak;
    const char *error; /* MODEL_STATE_FAILED */
};

/* Whether a sum over the names is to count its engine here. */
static inline bool model_status_is_charged(const struct model_status *model)
{
    return model->engine && model->engine->charged_to == model->id;
}

/* An engine that has only a model's vocabulary. */
struct vocabulary_status {
    enum model_state state;
    int requests;
    const struct engine_status *engine; /* `charged_to` is the model's name */
};

struct lease_status {
    const char *id, *name;
    struct need need, held;
    int64_t ttl_ms, left_ms;
    bool rpc;
    const char *rpc_endpoint; /* NULL until it listens */
    pid_t pid;                /* of its RPC server, or 0 */
};

enum wait_reason {
    WAIT_FOR_ROOM,
    WAIT_FOR_LOAD,
    WAIT_FOR_SLOT,
    WAIT_REASON_COUNT
};

const char *wait_reason_name(enum wait_reason reason);

struct waiting_status {
    const char *name;
    bool is_lease;
    enum wait_reason reason;
    int64_t waited_ms;
};

struct event_status {
    int64_t sequence, unix_ms;
    enum event_kind kind;
    const char *name, *message;
};

/* Since the daemon started. */
struct decision_totals {
    int64_t refusals[TERM_COUNT];
    int64_t events[EVENT_KIND_COUNT];
    struct histogram load_times;
};

struct admission_snapshot {
    struct arena arena;                 /* has all that it points to, but for: */
    const struct engine_device *device; /* always there; valid while admission is */

    /* REQUEST_BUDGET. */
    struct budget budget;
    struct headroom headroom; /* for a new load */
    const char *pci;          /* the GPU's address, or "" */
    bool lends;
    struct room lending_room;
    struct decision_totals totals;
    struct waiting_status *waiting; /* the oldest first */
    size_t waiting_count;
    struct vocabulary_status *vocabularies;
    size_t vocabulary_count;

    /* REQUEST_BUDGET: all of both. A load, or a request about leases: those that it is about. */
    struct model_status *models;
    size_t model_count;
    struct lease_status *leases;
    size_t lease_count;

    /* REQUEST_EVENTS. */
    int64_t last_sequence;
    struct event_status *events;
    size_t event_count;
};

/* Admission's part of /metrics, from the snapshot of a REQUEST_BUDGET. */
void report_metrics(const struct admission_snapshot *snapshot, struct buf *out);

#endif
