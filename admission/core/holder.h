/* An entry of the ledger, and the questions that can be asked of one whatever its kind. */
#ifndef ADMISSION_CORE_HOLDER_H
#define ADMISSION_CORE_HOLDER_H

#include "admission/budget/budget.h"
#include "admission/core/request.h"
#include "base/clock.h"

enum holder_kind {
    HOLDER_ENGINE, /* has `run` */
    HOLDER_LEASE,  /* has `lease` */
    HOLDER_LENDER, /* a lease with an RPC server: has `lease`, and `lease.server` */
};

/* Their order means nothing. */
enum run_state {
    RUN_PLANNING,
    RUN_PLANNED, /* waits for the next decision to load it or end it */
    RUN_LOADING,
    RUN_READY,
    RUN_STOPPING,
    RUN_STUCK,     /* could not be killed: stays charged */
    RUN_RELEASING, /* exited, but the counters still show its memory: charged through them */
    RUN_GONE,      /* kept only until its last grant closes */
};

/* An engine's run, from its reservation until its memory is back. */
struct engine_run {
    enum run_state state;
    int64_t deadline_ms; /* by which RUN_STOPPING or RUN_RELEASING is to be over */
    struct model *model;
    struct model_spec *launched; /* the engine borrows its options */
    const struct engine_model *loaded;
    int32_t context;        /* 0 until it is told to load */
    size_t step;            /* of its model's plan */
    bool reshaped;          /* it takes the place of an engine in another shape */
    bool shape_was_refused; /* the allocator refused that one, so it never grows back */
    int64_t cramped_ms;     /* when a larger shape last had no room */
    float progress;
    bool vocabulary_only;
    bool failed;
    bool cut_off; /* from its folder of conversations */
    enum engine_stop_mode stop_mode;
    int grants;
    int64_t ready_ms, last_used_ms;
    bool draining, was_draining; /* takes no new requests, for one that waits */
    bool serves_meanwhile; /* although it drains: that one has a long answer to wait for anyway */
    int64_t borrower;      /* the serial of the dry run that it lends to, or 0 */
    struct charge lent;
    const struct engine_failure *suspect; /* a SIGKILL, until a sample shows whose it was */
    int64_t suspect_serial;
    int64_t admitted_headroom_bytes[SIDE_COUNT];
    bool split;                                /* part of its model is on peers */
    const struct engine_plan_step *split_step; /* once that is planned */
};

struct lent_server {
    struct engine_options options;
    char address[16];
    char endpoint[RPC_ENDPOINT_BYTES]; /* "" until it listens */
    /* From RUN_READY, also while it starts, on to RUN_STOPPING, RUN_STUCK or RUN_RELEASING. In
     * those the lease is over, and stays only as a charge. */
    enum run_state state;
    int64_t deadline_ms; /* as in engine_run */
};

struct held_lease {
    char id[LEASE_ID_BYTES];
    char name[LEASE_NAME_BYTES];
    int64_t ttl_ms, expires_ms;
    struct lent_server server;
};

struct holder {
    struct core *core;
    int64_t serial;
    enum holder_kind kind;
    int64_t started_ms;

    struct need need;
    struct pools placed, observed;
    struct need reported; /* by a ready engine or a lease's holder */
    struct need reported_before_sample;
    struct need peak;
    int64_t most_file_bytes;   /* that its process has had mapped and resident */
    struct charge in_counters; /* its part of them, as last seen, less what has come back since */
    int64_t late_since_ms;     /* CLOCK_NEVER while its process's accounts are read in time */

    struct engine *engine; /* NULL for HOLDER_LEASE */
    pid_t pid, keeper_pid; /* as in engine_report */

    union {
        struct engine_run run;
        struct held_lease lease;
    };
};

static inline bool holder_is_engine(const struct holder *holder)
{
    return holder->kind == HOLDER_ENGINE;
}

/* With an RPC server or without. */
static inline bool holder_is_lease(const struct holder *holder)
{
    return holder->kind == HOLDER_LEASE || holder->kind == HOLDER_LENDER;
}

static inline bool holder_has_server_in(const struct holder *holder, enum run_state state)
{
    return holder->kind == HOLDER_LENDER && holder->lease.server.state == state;
}

/* Its RPC server has not been told to stop. */
static inline bool holder_is_lending(const struct holder *holder)
{
    return holder_has_server_in(holder, RUN_READY);
}

/* What it holds is not known, so all of its need is pending. */
static inline bool holder_is_late(const struct holder *holder)
{
    return holder->late_since_ms != CLOCK_NEVER;
}

/* NULL for a lease. */
static inline struct model *holder_model(const struct holder *holder)
{
    return holder_is_engine(holder) ? holder->run.model : NULL;
}

/* The rest are false for a lease, unless they name its RPC server. */

static inline bool holder_is_of(const struct holder *holder, const struct model *model)
{
    return holder_is_engine(holder) && holder->run.model == model;
}

static inline bool holder_is_in(const struct holder *holder, enum run_state state)
{
    return holder_is_engine(holder) && holder->run.state == state;
}

static inline bool holder_is_planning(const struct holder *holder)
{
    return holder_is_in(holder, RUN_PLANNING) || holder_is_in(holder, RUN_PLANNED);
}

/* On its way to being ready. */
static inline bool holder_is_starting(const struct holder *holder)
{
    return holder_is_planning(holder) || holder_is_in(holder, RUN_LOADING);
}

/* Ready, but new requests have to wait. */
static inline bool holder_is_closed(const struct holder *holder)
{
    return holder_is_in(holder, RUN_READY) &&
           (holder->run.borrower || (holder->run.draining && !holder->run.serves_meanwhile));
}

/* It has not been told to stop. */
static inline bool holder_is_live(const struct holder *holder)
{
    return holder_is_starting(holder) || holder_is_in(holder, RUN_READY);
}

static inline bool holder_is_stopping(const struct holder *holder)
{
    return holder_is_in(holder, RUN_STOPPING);
}

/* Its process is there, and can be expected to exit some time. */
static inline bool holder_is_running(const struct holder *holder)
{
    return holder_is_live(holder) || holder_is_stopping(holder);
}

static inline bool holder_has_process(const struct holder *holder)
{
    return holder_is_running(holder) || holder_is_in(holder, RUN_STUCK);
}

/* Its memory is on its way back, be it an engine's or an RPC server's. */
static inline bool holder_is_returning(const struct holder *holder)
{
    return holder_is_stopping(holder) || holder_is_in(holder, RUN_RELEASING) ||
           holder_has_server_in(holder, RUN_STOPPING) ||
           holder_has_server_in(holder, RUN_RELEASING);
}

/* An engine or an RPC server. */
static inline bool holder_has_exited(const struct holder *holder)
{
    return holder_is_in(holder, RUN_RELEASING) || holder_is_in(holder, RUN_GONE) ||
           holder_has_server_in(holder, RUN_RELEASING);
}

/* It was started to plan, and has not been told to load. */
static inline bool holder_is_dry_run(const struct holder *holder)
{
    return holder_is_engine(holder) && holder->run.context == 0;
}

/* It has no weights, and only tokenizes. */
static inline bool holder_is_vocabulary(const struct holder *holder)
{
    return holder_is_engine(holder) && holder->run.vocabulary_only;
}

static inline bool holder_is_split(const struct holder *holder)
{
    return holder_is_engine(holder) && holder->run.split;
}

#endif
