/* Two simulated 128 GiB Strix Halo hosts, each around a real admission core and each the other's
 * peer. A host keeps its own account of every byte, and the oracle checks each decision against
 * that account. */
#ifndef TESTS_SIM_SIM_H
#define TESTS_SIM_SIM_H

#include "admission/core/core.h"
#include "base/clock.h"
#include "base/units.h"

enum {
    SIM_HOSTS = 2,
    SIM_LOADS = 9,
    SIM_SECOND_NAMES = 5, /* which share one of the loads */
    SIM_VERSIONS = 3,     /* each of which a reload may put in the place of a load */
    SIM_MODELS = SIM_LOADS + SIM_SECOND_NAMES + SIM_VERSIONS,
    SIM_ENGINES = 32,
    SIM_CLIENTS = 12,
    SIM_LEASERS = 3,
    SIM_LOANS = 8, /* the peer's split engines, as clients of this host */
    SIM_FIRST_LOAN = SIM_CLIENTS + SIM_LEASERS,
    SIM_ALL_CLIENTS = SIM_FIRST_LOAN + SIM_LOANS,
    SIM_LOAN_TTL_MS = 60000,
    SIM_LOAD_STEPS = 4,
    SIM_STEPS = 3,         /* of each plan, from its basic shape on */
    SIM_LARGER_SHAPES = 2, /* of the loads that have any */
};

#define SIM_PEER_URL "http://peer"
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
    PHASE_OPENING, /* these two are an RPC server's */
    PHASE_LENDING,
    PHASE_ENDING,  /* stopped or failed, and not yet reaped */
    PHASE_FREEING, /* reaped; the driver still has its device memory */
    PHASE_EXITED,
};

struct engine {
    enum phase phase;
    int64_t next_ms;
    struct sim_model *model; /* the name that started it; NULL for an RPC server */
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
    bool cut_off;

    bool split;
    bool parked;         /* until its loan has news */
    struct client *loan; /* that a split has on the peer, or that an RPC server is for */
    struct room room;    /* that its own host offered */
    struct engine_plan split_plan;
};

struct client {
    struct request request;
    bool open;
    int64_t next_ms;
    struct engine *engine; /* that it was granted */

    /* Leasers and loans only. */
    bool leased, dead;
    char lease_id[LEASE_ID_BYTES];
    struct need promised, actual;

    /* Loans only. Their memory is their server's. */
    struct engine *borrower; /* on the peer; NULL once it has let go */
    struct engine *server;
    struct room offer;
    struct need wanted;
    struct engine_failure failure; /* for the borrower */
    bool closing;
    int64_t heard_ms, outgrown_ms;
};

/* clang-format off */
#define SIM_TALLY(X) \
    X(events) X(samples) X(granted) X(refused) X(cancelled) X(evicted) X(crashed) \
    X(allocations_refused) X(leased) X(exact_refusals) X(exact_evictions) X(vocabularies) \
    X(shared_grants) X(reloads) X(changed_limits) X(superseded) X(stale_grants) \
    X(late_refusals) X(late_processes) X(dry_run_loans) \
    X(shrunk) X(regrown) X(smaller_loads) X(halved_contexts) X(kept_rooms) X(cut_off) \
    X(splits) X(mutual_splits) X(exact_offers) X(peer_refusals) X(evicted_for_peer) \
    X(lost_peers) X(expired_loans) X(outgrown_loans)
/* clang-format on */

struct tally {
#define COUNTER(name) int64_t name;
    SIM_TALLY(COUNTER)
#undef COUNTER
};

struct host {
    struct host *peer;
    struct core *core;
    struct config config;
    struct engine_device device;
    int64_t gtt_bytes;

    struct sim_model models[SIM_MODELS];
    struct engine engines[SIM_ENGINES];
    struct client clients[SIM_ALL_CLIENTS];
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

    struct engine *evicted[SIM_ENGINES]; /* during the current pass */
    size_t evicted_count;
};

struct world {
    uint64_t random;
    int64_t now_ms;
    bool winding_down;
    struct host hosts[SIM_HOSTS];
    struct tally tally;
};

extern struct world world;
/* Where the current step happens. Nothing calls into the other host's core. */
extern struct host *host;

/* From `low` to `high`, both included. */
int64_t pick(int64_t low, int64_t high);
bool chance(int one_in);
/* Whether the last sample had something late in it, or the next will. */
bool host_is_late(void);
/* What really sits in GTT and in ordinary RAM. */
struct need host_used(void);

void sim_host_build(enum term tightest);
void sim_sample_step(void);
void sim_neighbour_step(void);

void sim_models_build(void);
void sim_reload(void);
void sim_forget_plans(void);
/* What clients ask for in the place of a name or a version that a reload has removed. */
struct sim_model *sim_stand_in(const struct sim_model *removed);

void sim_engine_enter(struct engine *engine, enum phase phase, int64_t after_ms);
void sim_engine_report(struct engine *engine, enum engine_report_kind kind);
/* Whether the host really has the room for an engine to hold this much. */
bool sim_engine_may_hold(const struct engine *engine, struct need actual);
void sim_engine_step(struct engine *engine);

/* A split's part on its own host. The first does nothing if the peer has too many loans. */
void sim_split_begin(struct engine *engine);
/* False if the engine's own step has to wait for the peer. */
bool sim_split_step(struct engine *engine);
/* Its part on the peer. */
void sim_loan_step(struct client *loan);
void sim_loan_answered(struct client *loan);
void sim_server_start(struct engine *server, const char *lease_name);
void sim_server_step(struct engine *server);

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
void oracle_context(const struct engine *engine);
void oracle_split(const struct engine *engine);
void oracle_offered(struct room offer);
void oracle_server_stopped(const struct engine *server);
void oracle_refused(const struct request *request);
void oracle_before_pass(void);
void oracle_after_pass(void);
void oracle_at_rest(void);

#endif
