/* A simulated 128 GiB Strix Halo host around the real admission core. The world keeps its own
 * account of every byte, and the oracle checks each decision against that account. */
#ifndef TESTS_SIM_SIM_H
#define TESTS_SIM_SIM_H

#include "admission/core/core.h"
#include "base/clock.h"
#include "base/units.h"

enum {
    SIM_LOADS = 8,
    SIM_MODELS = 13, /* names: one for each load, then those that share one of them */
    SIM_CLIENTS = 12,
    SIM_LEASERS = 3,
    SIM_STEPS = 3,         /* of each plan, from its basic shape on */
    SIM_LARGER_SHAPES = 2, /* of the loads that have any */
};

#define RAM_BYTES (125 * GIB)
#define SYSTEM_BYTES (3 * GIB)

struct sim_model {
    struct model_spec spec;
    struct model_settings settings;
    struct engine_options smaller[SIM_LARGER_SHAPES];
    struct engine_plan plan;
    int references;
    bool removed; /* by a reload */
};

enum phase {
    PHASE_UNUSED,
    PHASE_STARTING,
    PHASE_PLANNING,
    PHASE_PLANNED,
    PHASE_LOADING,
    PHASE_READY,
    PHASE_ENDING,  /* stopped or failed, and not yet reaped */
    PHASE_FREEING, /* reaped; the driver still has its device memory */
    PHASE_EXITED,
};

struct engine {
    enum phase phase;
    int64_t next_ms;
    struct sim_model *model; /* the name that started it */
    struct holder *owner;
    pid_t pid;
    int32_t context;
    struct need promised, actual;
    int64_t most_file_bytes; /* of a lazy table, whose pages the kernel takes back at will */
    int load_steps;
    int users;
    int64_t last_used_ms;
    bool vocabulary_only, freed;
    struct engine_model loaded;
    struct engine_failure failure;
};

struct client {
    struct request request;
    bool open;
    int64_t next_ms;
    struct engine *engine; /* that it was granted */

    /* Leasers only. */
    bool leased, dead;
    char lease_id[LEASE_ID_BYTES];
    struct need promised, actual;
};

struct tally {
    int64_t events, samples, granted, refused, cancelled, evicted, crashed, allocations_refused;
    int64_t leased, exact_refusals, exact_evictions, vocabularies;
    int64_t shared_grants, reloads, late_refusals, late_processes, loans;
    int64_t shrunk, regrown, smaller_loads, kept_rooms;
};

struct world {
    struct core *core;
    struct config config;
    struct engine_device device;
    int64_t gtt_bytes;
    uint64_t random;
    int64_t now_ms;
    bool winding_down;

    struct sim_model models[SIM_MODELS];
    struct engine engines[ENGINES_MAX];
    struct client clients[SIM_CLIENTS + SIM_LEASERS];
    struct need neighbour;
    int64_t neighbour_next_ms;
    int64_t oom_kills;

    struct sample sample;
    int sample_stage; /* 0: none; 1: processes next; 2: counters next; 3: to be handed back */
    int64_t sample_next_ms;
    struct need neighbour_when_read;
    int64_t late_until_ms;
    enum counter_source late_source; /* COUNTERS_SOURCE_COUNT for half of the processes */
    int64_t changed_ms;              /* when any memory last moved */
    int64_t outsiders_ms;            /* when a neighbour's or a lease's last did */
    int64_t sample_began_ms;

    struct engine *evicted[ENGINES_MAX]; /* during the current pass */
    size_t evicted_count;
    struct tally tally;
};

extern struct world world;

/* From `low` to `high`, both included. */
int64_t pick(int64_t low, int64_t high);
bool chance(int one_in);
/* Whether the last sample had something late in it, or the next will. */
bool world_is_late(void);
/* What really sits in GTT and in ordinary RAM. */
struct need world_used(void);

void sim_engine_step(struct engine *engine);
void sim_client_step(struct client *client);
void sim_request_changed(struct core *core, struct request *request);
/* Forgets the leases that the core no longer has. */
void sim_leases_changed(struct core *core);

/* Prints "kind: details" and exits with 1. */
_Noreturn void violation(const char *kind, const char *format, ...) PRINTF_LIKE(2, 3);
void oracle_admitted(bool on_device);
void oracle_left_kept_room(const struct engine *engine);
void oracle_started(const struct engine *engine);
void oracle_stopped(struct engine *engine);
void oracle_refused(const struct request *request);
void oracle_before_pass(void);
void oracle_after_pass(void);
void oracle_at_rest(void);

#endif
