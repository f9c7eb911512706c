/* Admission's state machine. One thread drives it. It reads no clock and no file: time, samples
 * and engine reports come in as arguments, so a simulation can drive the very same code. */
#ifndef ADMISSION_CORE_CORE_H
#define ADMISSION_CORE_CORE_H

#include <sys/queue.h>

#include "admission/core/events.h"
#include "admission/core/holder.h"
#include "base/prometheus.h"

enum {
    ENGINES_MAX = 64, /* running, ending, or waiting for their memory to come back */
    HOLDERS_MAX = ENGINES_MAX + LEASES_MAX,
    LENDERS_MAX = 16, /* leases with an RPC server */
    PROCESSES_MAX = ENGINES_MAX + LENDERS_MAX,
    NAMED_HOLDERS_MAX = 16, /* in one refusal or forecast */
};

/* The dry run's result, and what real peaks have added to it. */
struct model_plan {
    struct engine_plan dry_run; /* no steps until it is planned */
    struct need raise;
};

struct vocabulary_name {
    char text[MODEL_ID_BYTES + 16];
};

struct model_name {
    TAILQ_ENTRY(model_name) link;
    /* For its id and settings. If the files change, it keeps the old key until it is asked for. */
    struct model_spec *spec;
    int64_t asked_ms; /* 0 until a request has named it */
};

/* How long an engine stays: of each setting, the value among its names that keeps it longest. */
struct residency {
    bool pinned;
    int32_t priority;
    int64_t idle_ttl_ms; /* 0: for ever */
};

/* A model between two shapes: its engine has been told to end, and the next has not started. */
struct reshape {
    bool pending;
    bool refused;       /* the last shape was, by the allocator */
    size_t step;        /* the largest shape that it may take */
    struct charge kept; /* for that one */
    int64_t last_used_ms;
};

struct allocation_refusal {
    enum side side;
    struct allocator_cap cap;
    struct need need; /* of the engine that met it */
};

/* How often in a row the GPU's allocator has refused a model, as the spec with that key. */
struct refusal_run {
    int count;
    uint64_t key;
    int64_t last_ms;
};

/* One load, with one plan and at most one live engine: a new spec key makes a new one. */
struct model {
    TAILQ_ENTRY(model) link;
    bool listed;             /* in core->models: not so a what-if or a vocabulary */
    struct model_spec *spec; /* what its engine starts from */
    /* Every name whose spec has this key or, once it is superseded, had it last. Never empty.
     * Events and the engine's bytes go under the first, which is the one that loaded it. */
    TAILQ_HEAD(, model_name) names;
    struct residency residency;
    int64_t keep_alive_ms; /* 0, or what a request to this load has asked for */
    struct model_plan plan;
    int64_t raise_decays_at_ms; /* 0 until its raise is what keeps it out */
    struct holder *holder;      /* its engine, unless that is on its way out */
    int users;                  /* holders and requests that point here */
    bool superseded;            /* no name stands for it any more */
    bool saving_off;            /* in the settings now, whatever this version began with */
    struct fault failure;       /* of its last engine, or FAULT_NONE */
    int crashes;                /* in a row */
    struct refusal_run refused;
    struct allocation_refusal last_refusal; /* behind `failure`, if that is FAULT_NO_ROOM */
    int64_t retry_at_ms;
    struct need last_peak;
    bool lost;               /* its engine died while ready, and nobody has unloaded it since */
    struct request *restart; /* the core's own request to load it again, or NULL */
    int64_t revive_at_ms;
    struct reshape reshape;
    struct vocabulary_name vocabulary; /* "" unless the record is of that alone */
};

/* How long its engine may stay idle; 0 is for ever. */
static inline int64_t model_idle_ttl_ms(const struct model *model)
{
    if (model->residency.pinned || model->keep_alive_ms == CLOCK_NEVER)
        return 0;
    return model->keep_alive_ms ? model->keep_alive_ms : model->residency.idle_ttl_ms;
}

struct named_holder {
    char name[MODEL_ID_BYTES];
    int64_t bytes;
    const char *why; /* a literal */
};

/* Steps of a model's plan. */
struct shape_forecast {
    size_t step;
    size_t first_step; /* that it takes when there is room */
    int64_t extra_bytes;
    size_t roomiest_step; /* that has room now in the place of `step`, or else that one */
    bool was_refused;     /* a larger one, by the allocator */
};

/* One decision, whole. Everything that shows a refusal or a plan prints this. */
struct forecast {
    struct budget budget;
    struct verdict verdict;
    bool is_estimate;
    int32_t fits_with_context; /* 0 for none */
    struct engine_plan_step step;
    struct shape_forecast shape;
    struct need raise;
    /* Who holds the room or, for a plan that fits, who would be evicted. */
    struct named_holder holders[NAMED_HOLDERS_MAX];
    size_t holder_count;
};

/* The caller owns it, fills `ask` and `stored_plan`, and zeroes the rest. */
struct request {
    struct admission_request ask;
    struct model_plan stored_plan;

    enum ticket_state state;
    struct fault fault;
    int32_t retry_after_s;
    struct forecast forecast;        /* FAULT_NO_ROOM, or REQUEST_PLAN */
    char bound_host[MODEL_ID_BYTES]; /* a split's refusal: "local", or the peer's URL */
    char *peer_figures;              /* that peer's own, as JSON; freed by core_withdraw */

    TAILQ_ENTRY(request) link;
    bool listed;
    int64_t serial;
    int64_t arrived_ms;
    int64_t deadline_ms; /* CLOCK_NEVER until it first has to wait for someone's room */
    struct model *model;
    struct holder *holder; /* the engine that it waits on or holds, or its lease when done */
    bool granted;
    bool stores;  /* it changed what the lease file holds */
    bool follows; /* another request is making room for its model */
};

struct sampled_process {
    int64_t holder_serial;
    pid_t pid, keeper_pid;
    bool found, late; /* never both */
    struct process_usage usage;
};

struct sample {
    int64_t serial; /* everything with a smaller one happened before the sample began */
    size_t process_count;
    struct sampled_process processes[PROCESSES_MAX];
    int64_t daemon_pending_bytes; /* set aside for requests, and perhaps not yet in the counters */
    struct readings readings;     /* read after the processes, so that a race overcounts */
};

/* None of these may call back into the core. */
struct core_hooks {
    void *owner;
    /* For engine_launch; `holder` goes back to core_engine_report, on the core's thread. */
    void (*engine_report)(void *holder, const struct engine_report *report);
    void (*request_changed)(struct core *core, struct request *request);
    void (*plan_changed)(struct core *core, const struct model *model);
    void (*leases_changed)(struct core *core);
};

struct core {
    struct core_hooks hooks;
    const struct config *config;
    struct engine_device device;
    struct budget_policy policy;

    int64_t now_ms;
    int64_t serial;
    struct readings readings;
    int64_t daemon_pending_bytes; /* of the latest sample */
    struct charge unexplained;    /* what the counters lost in it to no holder that was seen */
    int64_t sampled_ms;
    int64_t late_since_ms[TERM_COUNT]; /* CLOCK_NEVER for a term that is not late */
    bool wants_sample;
    bool closed;
    bool keeps_leases; /* renewals may not get through, so none expires */

    TAILQ_HEAD(, model) models;
    TAILQ_HEAD(, request) requests; /* waiting, admitted and granted, in order of arrival */
    struct holder *holders[HOLDERS_MAX];
    size_t holder_count;

    struct allocator_cap caps[SIDE_COUNT];
    int64_t cap_ends_ms[SIDE_COUNT];
    int64_t cap_yields_ms[SIDE_COUNT]; /* from then, to a load that it alone would turn away */
    int64_t oom_kill_seen_ms;
    int64_t pressure_since_ms; /* CLOCK_NEVER while the host reserve is whole */

    int64_t refusals[TERM_COUNT];
    struct histogram load_times;
    struct events events;
};

/* Borrows the config. `first` is a reading to start from. */
struct core *core_create(const struct config *config, const struct engine_device *device,
                         const struct readings *first, const struct core_hooks *hooks,
                         int64_t now_ms);
/* Borrows `config` in place of the last one. `entries` are all the models that it serves, from
 * which it also learns the names that share an engine. Their listing began at `listed_ms`, and a
 * request since then knows better. */
void core_reconfigure(struct core *core, const struct config *config,
                      const struct catalog_entry *entries, size_t entry_count, int64_t listed_ms);
/* With no request listed, and every engine exited. */
void core_free(struct core *core);

/* Such requests fill the queue, and are turned away once it is closed. */
bool request_takes_memory(enum request_kind kind);
void core_submit(struct core *core, struct request *request, int64_t now_ms);
/* Once for each submitted request, whatever its state. The core then forgets it. */
void core_withdraw(struct core *core, struct request *request, int64_t now_ms);
void core_engine_report(struct core *core, struct holder *holder,
                        const struct engine_report *report, int64_t now_ms);

/* Room is only ever decided on a sample that began after the request arrived. The driver begins
 * one when it is due, fills it in elsewhere, and hands it back; one at a time. */
int64_t core_sample_due_ms(const struct core *core);
void core_sample_begin(struct core *core, struct sample *sample);
void core_sample_done(struct core *core, const struct sample *sample, int64_t now_ms);

/* Puts back a stored lease, without a decision: its holder has the memory already. */
void core_restore_lease(struct core *core, const struct lease_request *lease);
/* As admission_close and admission_revoke_all. */
void core_close(struct core *core, int64_t now_ms);
void core_revoke(struct core *core, int64_t now_ms);

/* The budget on the latest sample. */
struct budget core_budget(const struct core *core, bool lease);
/* What a lease with an RPC server could have now. */
struct room core_lending_room(const struct core *core);
/* Engines whose process may still exit. */
size_t core_running_engines(const struct core *core);
const char *holder_name(const struct holder *holder);
/* What a step of the model's plan takes, with the raise. */
struct need model_need(const struct model *model, size_t step);
/* The largest shape that a planned model may take. */
size_t model_first_step(const struct model *model);

#endif
