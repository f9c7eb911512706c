/* What the core's files call in each other. */
#ifndef ADMISSION_CORE_INTERNAL_H
#define ADMISSION_CORE_INTERNAL_H

#include <assert.h>

#include "admission/core/core.h"
#include "base/clock.h"
#include "base/units.h"

#define note(core, kind, name, ...)                                                                \
    events_add(&(core)->events, (core)->now_ms, kind, name, NULL, __VA_ARGS__)

enum {
    KILL_GRACE_MS = 2000,  /* from SIGKILL until an engine counts as stuck */
    AUTO_WAIT_MS = 300000, /* max_wait = auto, for the room of a model that is answering */
    LATE_WAIT_MS = 5000,   /* for a late reading, from when it first was */
};

/* ---- ledger.c: who holds what ---- */

/* NULL if memory ran out. The caller has checked the count. */
struct holder *ledger_add(struct core *core, enum holder_kind kind);
void ledger_remove(struct core *core, struct holder *holder);
size_t ledger_lease_count(const struct core *core);
/* The headroom that its leaving would give. */
struct charge ledger_refund(const struct budget *budget, const struct holder *holder);
/* Whether the counters have regained nearly all that its process held, after that has exited. */
bool ledger_is_back(const struct core *core, const struct holder *holder);
/* What it was promised and does not hold. */
struct charge ledger_unused(const struct budget *budget, const struct holder *holder);
/* Takes in the readings, and what the sample saw of each holder. */
void ledger_observe(struct core *core, const struct sample *sample);
/* Whether the verdict rests on a late reading that may yet come, so that nobody is to be evicted
 * or refused for it. */
bool ledger_awaits_reading(const struct core *core, const struct verdict *verdict);

/* ---- invariants.c ---- */

void invariants_check(const struct core *core);

/* ---- models.c: model records ---- */

/* Finds or makes the record, and counts a user. NULL if memory ran out. */
struct model *model_acquire(struct core *core, struct model_spec *spec);
/* A record for an engine with only its vocabulary, with no user yet. NULL if memory ran out. */
struct model *model_create_vocabulary(struct core *core, struct model_spec *spec);
void model_release(struct core *core, struct model *model);
/* Whatever its users. */
void model_free(struct core *core, struct model *model);
/* NULL if it is not one of its names. */
struct model_name *model_find_name(const struct model *model, const char *id);
/* Its first name. */
const char *model_id(const struct model *model);
/* Does nothing unless it is one of its names. */
void model_put_first(struct model *model, const char *id);
bool model_is_shared(const struct model *model);
/* Supersedes each record whose key is not among `entries`, and gives the rest their names. */
void models_review(struct core *core, const struct catalog_entry *entries, size_t entry_count,
                   int64_t listed_ms);
/* The steps of its plan that it may load with. */
size_t model_step_count(const struct model *model);
/* The basic shape without its projector: the largest step that a request for text may make others
 * give way for, and all that an idle model keeps against them. */
size_t model_text_step(const struct model *model);
/* What a step of its plan needs beyond the basic shape. */
int64_t model_extra_bytes(const struct model *model, size_t step);

/* ---- engines.c: an engine's life cycle ---- */

struct engine_order {
    int32_t context; /* 0 only plans */
    size_t step;     /* whose shape it has */
    bool split;
    struct need need;
};

/* Reserves the verdict's room, and starts an engine or moves a planned one on. A failure is in
 * request->fault. */
int engines_start(struct core *core, struct request *request, struct engine_order order,
                  const struct verdict *verdict);
void engines_stop(struct core *core, struct holder *holder);
/* Frees an engine's entry once nothing needs it. */
void engines_collect(struct core *core, struct holder *holder);
/* Settles what waited for this sample or for time: suspects, stuck engines, returning memory. */
void engines_review(struct core *core, const struct sample *sample);

/* ---- raise.c: what peaks add to a plan ---- */

/* A plan that was short is raised at once, for this engine and for the next. */
void raise_if_short(struct core *core, struct holder *holder);
/* For an engine that has exited: takes back up to half of the raise, as far as it went unused. */
void raise_decay_after_run(struct core *core, const struct holder *holder);
/* A model that its raise keeps out has no run to disprove it, so there the time halves it. */
void raise_decay_after_refusal(struct core *core, const struct request *request);

/* ---- engine_failure.c: an engine that failed ---- */

void engine_failure_handle(struct core *core, struct holder *holder,
                           const struct engine_failure *failure, bool oom_killed);
/* Fails a request with the refusal that the model's last engine met, followed by `words`. */
void engine_failure_refuse(struct core *core, struct request *request, struct model *model,
                           const char *words);
void engine_failure_lift_caps(struct core *core);
/* For a load that would be refused. Lifts the caps whose pause is over, and says if there was one.
 */
bool engine_failure_yield_caps(struct core *core);
/* Until no cap would stand in a load's way. */
int64_t engine_failure_pause_left_ms(const struct core *core);

/* ---- requests.c: a request's states ---- */

/* Whether it would have its model loaded. */
bool request_misses_context(const struct request *request, const struct holder *holder);
bool request_loads(const struct request *request);
/* Those of the name that it asked for, as they are now. */
const struct model_settings *request_settings(const struct request *request);
/* How long it waits for room that a busy model holds. */
int64_t request_max_wait_ms(const struct request *request);
bool request_waits_by_default(const struct request *request);
/* It waits for answers under way, which its client may have to be told. */
void request_queue(struct core *core, struct request *request);
void request_finish(struct core *core, struct request *request);
/* With request->fault filled. */
void request_fail(struct core *core, struct request *request);
/* Ties it to its model's engine, in whichever state that is. False if it must wait untied. */
bool request_join(struct core *core, struct request *request);
/* Moves on every request that waits for this engine's model. */
void requests_join_all(struct core *core, const struct holder *holder);

/* ---- make_room.c: making room ---- */

/* What requests earlier in the queue are counting on, during one pass over it. */
struct set_aside {
    struct charge promised;  /* of the memory that is on its way back */
    struct charge held_back; /* of the headroom, until busy models have drained */
    struct charge queued;    /* of the headroom, until earlier leases have ended */
};

struct asker {
    const char *name;
    struct demand demand;
    bool lease;
    const struct model *model; /* never its own victim */
    int32_t priority;
    int64_t max_wait_ms;
};

enum room_outcome {
    ROOM_NOW,
    ROOM_WAIT,
    ROOM_NONE
};

/* The decision if every idle model that it may evict were gone. */
struct verdict room_with_idle(const struct core *core, const struct asker *asker);
/* The decision with nothing evicted, after what is set aside. */
struct verdict room_as_is(const struct core *core, const struct asker *asker,
                          const struct set_aside *aside);
/* The headroom that is coming back or that idle models would give up for the asker, after what is
 * set aside. */
struct charge room_made_for(const struct core *core, const struct budget *budget,
                            const struct asker *asker, const struct set_aside *aside);
/* Shrinks, evicts or drains for the request where that will make it fit. Sets *out on ROOM_NOW. */
enum room_outcome room_seek(struct core *core, struct request *request, const struct asker *asker,
                            struct set_aside *aside, struct verdict *out);
/* Fills in the decision of room_with_idle, and who holds the room or would be evicted. */
void room_forecast(const struct core *core, const struct asker *asker, struct forecast *out);
/* The same for an asker that may evict nothing. */
void room_forecast_as_is(const struct core *core, const struct asker *asker, struct forecast *out);
/* The same for one whose allocation was just refused, so that this side has a cap. */
void room_forecast_refused(const struct core *core, const struct asker *asker,
                           const struct allocation_refusal *refusal, struct forecast *out);
/* The same for one whose model is loaded, but promised to a request before it. */
void room_forecast_behind(const struct core *core, const struct asker *asker,
                          const struct set_aside *aside, struct forecast *out);
/* The order of eviction, for any two engines. */
bool room_goes_before(const struct holder *one, const struct holder *other);
/* Ready, unused and not pinned. */
bool room_is_idle(const struct holder *holder);
/* Idle, and not protected from the asker. */
bool room_may_evict(const struct core *core, const struct holder *holder,
                    const struct asker *asker);
/* The headroom that room_with_idle counts on. */
struct charge room_idle_credit(const struct core *core, const struct budget *budget,
                               const struct asker *asker);
/* The headroom that engines which are ending will give. */
struct charge room_returning(const struct core *core, const struct budget *budget);

/* ---- dry_run_loan.c: room for a dry run that evicts nothing ---- */

/* Has idle models lend what the asker is short of, if they can. The caller then starts the dry run
 * at once, and calls dry_run_loan_review. */
bool dry_run_loan_raise(struct core *core, const struct asker *asker, const struct set_aside *aside,
                        struct verdict *out);
bool dry_run_loan_is_owed(const struct core *core, const struct holder *borrower);
/* Gives back what no dry run is using. */
void dry_run_loan_review(struct core *core);

/* ---- reshape.c: another shape for a loaded model ---- */

/* Whether it could make room by taking a smaller shape. */
bool reshape_has_extra(const struct holder *holder);
/* The headroom that it would give by taking this step. */
struct charge reshape_refund(const struct budget *budget, const struct holder *holder, size_t step);
/* Ends the engine, and has its model loaded again at this step or a smaller one. */
void reshape_begin(struct core *core, struct holder *holder, size_t step);
/* Lets go of the room that was kept for it, if any. `aside` is NULL outside a pass. */
void reshape_end(struct model *model, struct set_aside *aside);
/* The room that is kept for all such models. */
struct charge reshape_kept(const struct core *core);
/* The largest shape that has room in the place of a ready engine's own, or else its own. */
size_t reshape_roomiest_step(const struct core *core, const struct holder *holder,
                             const struct set_aside *aside);
/* For a request that misses context. True if it must wait, because the engine is to take a shape
 * that holds its prompt. */
bool reshape_grow_for(struct core *core, struct request *request, struct set_aside *aside);
/* Gives idle models the larger shapes that have had room for a while. */
void reshape_regrow(struct core *core);
/* Gives each idle model that can save no conversations a new engine, if that has room. */
void reshape_replace_cut_off(struct core *core);

/* ---- peer_offer.c ---- */

/* The largest need that room_with_idle would admit. */
struct room room_offer(const struct core *core, const struct asker *asker);

/* ---- refusal.c ---- */

/* Words request->forecast as the request's fault, and records it. */
void refusal_word(struct core *core, struct request *request, const char *name);
/* The same, and fails the request, unless the forecast awaits a reading. */
void refusal_send(struct core *core, struct request *request, const char *name);

/* ---- loads.c, leases.c: one step for a waiting request, on a fresh sample ---- */

void loads_step(struct core *core, struct request *request, struct set_aside *aside);
void loads_step_plan(struct core *core, struct request *request, const struct set_aside *aside);
void loads_step_unload(struct core *core, struct request *request);
/* Under the name that the request asked for. */
struct asker loads_asker(const struct request *request, struct need need);
/* Under the name that started the engine. */
struct asker loads_engine_asker(const struct model *model, struct need need);

/* Does the part that needs no room. True if the request is answered. */
bool leases_submit(struct core *core, struct request *request);
void leases_step(struct core *core, struct request *request, struct set_aside *aside);
void leases_expire(struct core *core);

/* ---- vocabulary.c: tokenizing without a load ---- */

/* Ties the request to its model if that is ready, or else to its vocabulary if that is open. */
bool vocabulary_join(struct core *core, struct request *request);
void vocabulary_step(struct core *core, struct request *request, const struct set_aside *aside);
/* Whether an idle one may yet be used. */
bool vocabulary_is_wanted(const struct core *core, const struct holder *vocabulary);
struct vocabulary_name vocabulary_name_of(const struct model_spec *spec);

/* ---- split.c: a model that shares its layers with peers ---- */

bool split_is_possible(const struct model *model);
/* For a request that has no room here: seeks room for the engine that will plan the split. */
void split_begin(struct core *core, struct request *request, struct set_aside *aside);
struct engine_peering split_peering(const struct core *core, const struct model *model);
void split_planned(struct core *core, struct holder *holder, const struct engine_plan *plan);
/* Once planned: seeks room for the local part. */
void split_step(struct core *core, struct request *request, struct set_aside *aside);
/* Answers with the local part, once that is admitted. */
void split_step_plan(struct core *core, struct request *request);
/* Whether a request is waiting for this engine's local part to have room. */
bool split_is_awaited(const struct core *core, const struct holder *holder);
/* A peer had no room. */
void split_refused(struct core *core, struct holder *holder, const struct engine_failure *failure);

/* ---- lending.c: a lease's RPC server ---- */

/* Whether another may start. */
int lending_check(const struct core *core, struct fault *fault);
/* Requests tied to the lease are answered once the server listens, or is gone. */
int lending_start(struct core *core, struct holder *holder, struct fault *fault);
/* Accepts any holder. */
void lending_stop(struct core *core, struct holder *holder);
bool lending_is_running(const struct holder *holder);
void lending_report(struct core *core, struct holder *holder, const struct engine_report *report);
/* Ends each one that has outgrown its lease, and frees those whose memory is back. */
void lending_review(struct core *core);

/* ---- auto_unload.c: what happens without a request ---- */

void auto_unload_run(struct core *core);

/* ---- restart.c: loading a model again that nobody asks for ---- */

void restart_run(struct core *core);

#endif
