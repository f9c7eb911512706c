/* Making room: whom to evict, whom to drain, and when to give up. */
#include <stdlib.h>

#include "admission/core/internal.h"

enum {
    BRIEF_DRAIN_MS = 5000
};

/* An engine gives way in two parts: its extra, by shrinking, and then the rest, by leaving. */
struct victim {
    struct holder *holder;
    bool shrinks;
    size_t step; /* that it shrinks to */
    struct charge refund;
};

struct victims {
    struct victim items[2 * ENGINES_MAX];
    size_t count;
    struct charge refund;
};

enum reach {
    REACH_IDLE = 1,  /* and vocabularies, whose work is brief: no model is evicted in their place */
    REACH_BUSY = 2,  /* also models that are answering or loading */
    REACH_TAKEN = 4, /* also models that an earlier request is draining */
    REACH_LATER = 8, /* also the extras of busy models that may not be drained */
};

bool room_is_idle(const struct holder *holder)
{
    return holder_is_in(holder, RUN_READY) && holder->run.grants == 0 &&
           (!holder->run.model->residency.pinned || holder->run.model->superseded);
}

/* Why the asker may not have this engine's room even after a wait, or NULL. */
static const char *protection(const struct core *core, const struct holder *holder,
                              const struct asker *asker)
{
    const struct residency *residency = &holder->run.model->residency;
    if (holder->run.model->superseded)
        return NULL;
    if (residency->pinned)
        return "pinned";
    bool in_use = holder->run.grants > 0 || holder->run.state != RUN_READY ||
                  core->now_ms - holder->run.last_used_ms < core->config->priority_hold_ms;
    return residency->priority > asker->priority && in_use ? "priority" : NULL;
}

bool room_may_evict(const struct core *core, const struct holder *holder, const struct asker *asker)
{
    return room_is_idle(holder) && !protection(core, holder, asker);
}

/* Vocabularies; then idle models; then those already draining, so that the choice among busy ones
 * holds still until they are done. Among equals, the lowest priority and the least recently used.
 */
bool room_goes_before(const struct holder *one, const struct holder *other)
{
    if (holder_is_vocabulary(one) != holder_is_vocabulary(other))
        return holder_is_vocabulary(one);
    if (room_is_idle(one) != room_is_idle(other))
        return room_is_idle(one);
    if (one->run.was_draining != other->run.was_draining)
        return one->run.was_draining;
    if (one->run.model->residency.priority != other->run.model->residency.priority)
        return one->run.model->residency.priority < other->run.model->residency.priority;
    if (one->run.last_used_ms != other->run.last_used_ms)
        return one->run.last_used_ms < other->run.last_used_ms;
    return one->serial < other->serial;
}

static int compare_victims(const void *left, const void *right)
{
    const struct victim *one = left, *other = right;
    if (one->shrinks != other->shrinks && !holder_is_vocabulary(one->holder) &&
        !holder_is_vocabulary(other->holder))
        return one->shrinks ? -1 : 1;
    return room_goes_before(one->holder, other->holder) ? -1 : 1;
}

static bool is_unused(const struct holder *holder)
{
    return holder_is_in(holder, RUN_READY) && holder->run.grants == 0;
}

static void add_victim(struct victims *victims, struct victim victim)
{
    charge_add(&victims->refund, &victim.refund, 1);
    victims->items[victims->count++] = victim;
}

static struct victims gather(const struct core *core, const struct budget *budget,
                             const struct asker *asker, int reach)
{
    struct victims all = {0};
    for (size_t i = 0; i < core->holder_count; i++) {
        struct holder *holder = core->holders[i];
        if (!holder_is_live(holder) || holder->run.model == asker->model ||
            (holder->run.draining && !(reach & REACH_TAKEN)))
            continue;
        bool leaves =
            !protection(core, holder, asker) &&
            (room_is_idle(holder) || holder_is_vocabulary(holder) || (reach & REACH_BUSY));
        struct charge refund = ledger_refund(budget, holder);
        /* Nothing protects an extra, but a protected model is not drained for it. */
        if (reshape_has_extra(holder) && (leaves || is_unused(holder) || (reach & REACH_LATER))) {
            size_t basic = model_text_step(holder->run.model);
            struct charge extra = reshape_refund(budget, holder, basic);
            add_victim(&all, (struct victim){holder, true, basic, extra});
            charge_add(&refund, &extra, -1);
        }
        if (leaves)
            add_victim(&all, (struct victim){.holder = holder, .refund = refund});
    }
    return all;
}

static struct verdict decide(const struct budget *budget, const struct asker *asker,
                             struct charge credit, const struct charge *more_credit)
{
    charge_add(&credit, more_credit, 1);
    return budget_decide(budget, &asker->demand, &credit);
}

static bool fits(const struct budget *budget, const struct asker *asker, struct charge credit,
                 const struct charge *more_credit)
{
    return decide(budget, asker, credit, more_credit).outcome == OUTCOME_FITS;
}

/* Has the victim give only `less`, if the asker still fits then. */
static bool spare(const struct budget *budget, const struct asker *asker,
                  const struct charge *credit, struct victims *victims, struct victim *victim,
                  struct charge less)
{
    struct charge without = victims->refund;
    charge_add(&without, &victim->refund, -1);
    charge_add(&without, &less, 1);
    if (!fits(budget, asker, *credit, &without))
        return false;
    victims->refund = without;
    victim->refund = less;
    return true;
}

static bool leaves_anyway(const struct victims *victims, const struct victim *victim)
{
    for (size_t i = 0; victim->shrinks && i < victims->count; i++)
        if (victims->items[i].holder == victim->holder && !victims->items[i].shrinks)
            return true;
    return false;
}

/* If all the victims make it fit, spares each one that is not needed, the most wanted first. That
 * leaves at most one entry for an engine, and each that shrinks as large as it can be. */
static bool choose(const struct budget *budget, const struct asker *asker,
                   const struct charge *credit, struct victims *victims)
{
    if (!fits(budget, asker, *credit, &victims->refund))
        return false;
    qsort(victims->items, victims->count, sizeof *victims->items, compare_victims);
    for (size_t i = victims->count; i-- > 0;) {
        struct victim *victim = &victims->items[i];
        if (!leaves_anyway(victims, victim) &&
            !spare(budget, asker, credit, victims, victim, (struct charge){0}))
            continue;
        victims->count--;
        for (size_t j = i; j < victims->count; j++)
            victims->items[j] = victims->items[j + 1];
    }
    for (size_t i = victims->count; i-- > 0;) {
        struct victim *victim = &victims->items[i];
        while (victim->shrinks && victim->step - 1 > victim->holder->run.step &&
               spare(budget, asker, credit, victims, victim,
                     reshape_refund(budget, victim->holder, victim->step - 1)))
            victim->step--;
    }
    return true;
}

static struct charge refund_of(const struct core *core, const struct budget *budget,
                               bool (*is_counted)(const struct holder *), int64_t started_by_ms)
{
    struct charge sum = {0};
    for (size_t i = 0; i < core->holder_count; i++) {
        const struct holder *holder = core->holders[i];
        /* It waits for its peers, who may be waiting for this host. */
        bool borrowing = holder_is_split(holder) && holder_is_planning(holder);
        /* One that only changes its shape had its room before. */
        bool is_newer = holder->started_ms > started_by_ms &&
                        !(holder_is_engine(holder) && holder->run.reshaped);
        if (!is_counted(holder) || is_newer || borrowing)
            continue;
        struct charge refund = ledger_refund(budget, holder);
        charge_add(&sum, &refund, 1);
    }
    return sum;
}

struct charge room_returning(const struct core *core, const struct budget *budget)
{
    return refund_of(core, budget, holder_is_returning, CLOCK_NEVER);
}

/* Memory of an engine that has exited is left out: only the counters can say that it is back. */
static struct charge evictable_now(const struct core *core, const struct budget *budget,
                                   const struct victims *idle)
{
    struct charge sum = refund_of(core, budget, holder_is_stopping, CLOCK_NEVER);
    charge_add(&sum, &idle->refund, 1);
    return sum;
}

struct charge room_idle_credit(const struct core *core, const struct budget *budget,
                               const struct asker *asker)
{
    struct victims idle = gather(core, budget, asker, REACH_IDLE | REACH_TAKEN);
    struct charge credit = room_returning(core, budget);
    charge_add(&credit, &idle.refund, 1);
    return credit;
}

struct verdict room_with_idle(const struct core *core, const struct asker *asker)
{
    struct budget budget = core_budget(core, asker->lease);
    struct charge credit = room_idle_credit(core, &budget, asker);
    return budget_decide(&budget, &asker->demand, &credit);
}

/* The credit once engines that are ending are gone and earlier requests have taken theirs. */
static struct charge credit_soon(const struct core *core, const struct budget *budget,
                                 const struct set_aside *aside)
{
    struct charge credit = room_returning(core, budget);
    charge_add(&credit, &aside->promised, -1);
    charge_add(&credit, &aside->held_back, -1);
    return credit;
}

struct charge room_made_for(const struct core *core, const struct budget *budget,
                            const struct asker *asker, const struct set_aside *aside)
{
    struct charge credit = credit_soon(core, budget, aside);
    struct victims victims = gather(core, budget, asker, REACH_IDLE);
    if (choose(budget, asker, &credit, &victims))
        charge_add(&credit, &victims.refund, 1);
    return credit;
}

static struct verdict decide_now(const struct budget *budget, const struct asker *asker,
                                 struct charge soon)
{
    for (int term = 0; term < TERM_COUNT; term++)
        soon.bytes[term] = MIN(soon.bytes[term], 0);
    return budget_decide(budget, &asker->demand, &soon);
}

struct verdict room_as_is(const struct core *core, const struct asker *asker,
                          const struct set_aside *aside)
{
    struct budget budget = core_budget(core, asker->lease);
    return decide_now(&budget, asker, credit_soon(core, &budget, aside));
}

static void shrink(struct core *core, const struct victim *victim, const struct asker *asker,
                   struct set_aside *aside)
{
    struct holder *holder = victim->holder;
    const struct model *model = holder->run.model;
    note(core, EVENT_UNLOADING, holder_name(holder),
         "reloading '%s' in a smaller shape, with context %d, to make room for '%s'",
         holder_name(holder), model->plan.dry_run.steps[victim->step].context, asker->name);
    reshape_begin(core, holder, victim->step);
    charge_add(&aside->promised, &model->reshape.kept, 1);
}

static void evict(struct core *core, const struct victims *victims, const struct asker *asker,
                  struct set_aside *aside)
{
    for (size_t i = 0; i < victims->count; i++) {
        struct holder *holder = victims->items[i].holder;
        if (victims->items[i].shrinks) {
            shrink(core, &victims->items[i], asker, aside);
            continue;
        }
        if (!room_is_idle(holder)) {
            holder->run.draining = true; /* a vocabulary, which a later pass finds idle */
            continue;
        }
        note(core, EVENT_EVICTING, holder_name(holder), "evicting '%s' (%s) to make room for '%s'",
             holder_name(holder), size_format(need_total_bytes(holder->need)).text, asker->name);
        engines_stop(core, holder);
    }
}

/* While a request waits out a long answer that began before it, the victims may as well serve
 * others. That ends with the answer or with half of the wait, so they cannot keep it out. */
static bool may_serve_meanwhile(const struct core *core, const struct request *request,
                                const struct victims *victims)
{
    int64_t waited_ms = core->now_ms - request->arrived_ms;
    if (!request_waits_by_default(request) || waited_ms < BRIEF_DRAIN_MS ||
        waited_ms >= AUTO_WAIT_MS / 2)
        return false;
    for (const struct request *earlier = TAILQ_FIRST(&core->requests); earlier != request;
         earlier = TAILQ_NEXT(earlier, link))
        for (size_t i = 0; earlier->granted && i < victims->count; i++)
            if (earlier->holder == victims->items[i].holder)
                return true;
    return false;
}

/* Stops new requests to the victims, and keeps the headroom that is needed beside theirs. */
static void drain(const struct victims *victims, const struct charge *required,
                  bool serve_meanwhile, struct set_aside *aside)
{
    for (size_t i = 0; i < victims->count; i++) {
        victims->items[i].holder->run.draining = true;
        victims->items[i].holder->run.serves_meanwhile = serve_meanwhile;
    }
    for (int term = 0; term < TERM_COUNT; term++)
        aside->held_back.bytes[term] += MAX(required->bytes[term] - victims->refund.bytes[term], 0);
}

/* Whether it would fit once things that end by themselves have ended. A load under way is among
 * them: until it is ready, it may be counted twice. */
static bool fits_shortly(const struct core *core, const struct budget *budget,
                         const struct asker *asker, int64_t deadline_ms)
{
    struct victims idle = gather(core, budget, asker, REACH_IDLE | REACH_TAKEN);
    struct charge loading = refund_of(core, budget, holder_is_starting, deadline_ms);
    charge_add(&loading, &idle.refund, 1);
    return fits(budget, asker, room_returning(core, budget), &loading);
}

/* A lease that waits for other leases keeps the headroom that it needs beside the room of those
 * that were there before it, or a stream of smaller ones would starve it. One that waits for
 * other programs keeps nothing, since they may never let go. */
static void queue_behind_leases(const struct core *core, const struct budget *budget,
                                const struct request *request, const struct asker *asker,
                                struct set_aside *aside)
{
    struct charge earlier = {0};
    struct charge rest = room_returning(core, budget);
    struct victims models = gather(core, budget, asker, REACH_BUSY | REACH_TAKEN | REACH_LATER);
    charge_add(&rest, &models.refund, 1);
    for (size_t i = 0; i < core->holder_count; i++) {
        const struct holder *holder = core->holders[i];
        if (!holder_is_lease(holder) || holder_is_returning(holder))
            continue;
        struct charge refund = ledger_refund(budget, holder);
        charge_add(holder->serial < request->serial ? &earlier : &rest, &refund, 1);
    }
    struct verdict then = decide(budget, asker, earlier, &rest);
    for (int term = 0; then.outcome == OUTCOME_FITS && term < TERM_COUNT; term++)
        aside->queued.bytes[term] += MAX(then.required.bytes[term] - earlier.bytes[term], 0);
}

static bool may_fit_later(const struct core *core, const struct budget *budget,
                          const struct asker *asker)
{
    /* A lease that asked to wait also waits for other leases and other programs. */
    if (asker->lease)
        return budget_decide(budget, &asker->demand, &(struct charge){0}).retryable;
    struct victims all = gather(core, budget, asker, REACH_BUSY | REACH_TAKEN | REACH_LATER);
    return fits(budget, asker, room_returning(core, budget), &all.refund);
}

static enum room_outcome seek(struct core *core, struct request *request, const struct asker *asker,
                              struct set_aside *aside, struct verdict *out)
{
    struct budget budget = core_budget(core, asker->lease);
    int64_t deadline_ms = MIN(request->deadline_ms, core->now_ms + asker->max_wait_ms);
    /* One that is out of time no longer stands behind those that wait for busy models. */
    bool patient = core->now_ms < deadline_ms;
    struct set_aside binding = {.promised = aside->promised};
    struct charge soon = credit_soon(core, &budget, patient ? aside : &binding);
    /* Growth never queues: the lease at the front may be waiting for that very job to finish. */
    bool queues = patient && request->ask.kind == REQUEST_LEASE_CREATE;
    if (queues)
        charge_add(&soon, &aside->queued, -1);

    *out = decide_now(&budget, asker, soon);
    if (ledger_awaits_reading(core, out))
        return ROOM_WAIT;
    if (out->outcome != OUTCOME_NO_ROOM)
        return out->outcome == OUTCOME_FITS ? ROOM_NOW : ROOM_NONE;
    if (request->follows)
        return fits_shortly(core, &budget, asker, deadline_ms) ? ROOM_WAIT : ROOM_NONE;

    struct victims victims = gather(core, &budget, asker, patient ? REACH_IDLE : REACH_TAKEN);
    if (choose(&budget, asker, &soon, &victims)) {
        struct verdict then = decide(&budget, asker, soon, &victims.refund);
        charge_add(&aside->promised, &then.required, 1);
        evict(core, &victims, asker, aside);
        return ROOM_WAIT;
    }

    request->deadline_ms = deadline_ms;
    victims = gather(core, &budget, asker, REACH_BUSY);
    if (patient && choose(&budget, asker, &soon, &victims)) {
        struct verdict then = decide(&budget, asker, soon, &victims.refund);
        drain(&victims, &then.required, may_serve_meanwhile(core, request, &victims), aside);
        request_queue(core, request);
        return ROOM_WAIT;
    }
    if (queues)
        queue_behind_leases(core, &budget, request, asker, aside);
    if (patient && may_fit_later(core, &budget, asker)) {
        request_queue(core, request);
        return ROOM_WAIT;
    }
    return fits_shortly(core, &budget, asker, deadline_ms) ? ROOM_WAIT : ROOM_NONE;
}

/* An allocator's cap first makes other models give way. If they cannot, the load may try again. */
enum room_outcome room_seek(struct core *core, struct request *request, const struct asker *asker,
                            struct set_aside *aside, struct verdict *out)
{
    enum room_outcome room = seek(core, request, asker, aside, out);
    if (room == ROOM_NONE && out->bound_by == TERM_ALLOCATOR && !asker->lease &&
        engine_failure_yield_caps(core))
        return seek(core, request, asker, aside, out);
    return room;
}

/* NULL if it holds nothing any more. */
static const char *why_held(const struct core *core, const struct holder *holder,
                            const struct asker *asker)
{
    if (holder_has_exited(holder))
        return NULL;
    if (holder_is_lease(holder))
        return "lease";
    if (holder_is_starting(holder))
        return "loading";
    if (!holder_is_live(holder))
        return holder_is_stopping(holder) ? "unloading" : "stuck";
    const char *protected = protection(core, holder, asker);
    if (protected)
        return protected;
    return holder->run.grants ? "busy" : "idle";
}

/* Keeps the largest, in order of size. */
static void name_holder(struct forecast *forecast, const struct holder *holder, const char *why)
{
    struct named_holder named = {.bytes = need_total_bytes(holder->need), .why = why};
    COPY_TEXT(named.name, holder_name(holder));
    size_t at = forecast->holder_count;
    forecast->holder_count = MIN(at + 1, (size_t)NAMED_HOLDERS_MAX);
    for (; at > 0 && forecast->holders[at - 1].bytes < named.bytes; at--)
        if (at < NAMED_HOLDERS_MAX)
            forecast->holders[at] = forecast->holders[at - 1];
    if (at < NAMED_HOLDERS_MAX)
        forecast->holders[at] = named;
}

/* Lists everyone who has room, as a refusal does. */
static void name_all_holders(const struct core *core, const struct asker *asker,
                             struct forecast *out)
{
    out->holder_count = 0;
    for (size_t i = 0; i < core->holder_count; i++) {
        const char *why = why_held(core, core->holders[i], asker);
        if (why && (!asker->model || holder_model(core->holders[i]) != asker->model ||
                    holder_is_in(core->holders[i], RUN_STUCK)))
            name_holder(out, core->holders[i], why);
    }
}

void room_forecast(const struct core *core, const struct asker *asker, struct forecast *out)
{
    out->budget = core_budget(core, asker->lease);
    const struct budget *budget = &out->budget;
    struct victims idle = gather(core, budget, asker, REACH_IDLE | REACH_TAKEN);
    struct charge evictable = evictable_now(core, budget, &idle);
    out->verdict = budget_decide(budget, &asker->demand, &evictable);
    out->holder_count = 0;
    if (out->verdict.outcome == OUTCOME_FITS) {
        struct charge returning = room_returning(core, budget);
        choose(budget, asker, &returning, &idle);
        for (size_t i = 0; i < idle.count; i++)
            name_holder(out, idle.items[i].holder, idle.items[i].shrinks ? "shrinks" : "idle");
        return;
    }
    name_all_holders(core, asker, out);
}

void room_forecast_as_is(const struct core *core, const struct asker *asker, struct forecast *out)
{
    out->budget = core_budget(core, asker->lease);
    out->verdict = budget_decide(&out->budget, &asker->demand, &(struct charge){0});
    name_all_holders(core, asker, out);
}

void room_forecast_behind(const struct core *core, const struct asker *asker,
                          const struct set_aside *aside, struct forecast *out)
{
    out->budget = core_budget(core, asker->lease);
    for (enum term term = 0; term < TERM_ALLOCATOR; term++) {
        out->budget.terms[term].pending_bytes += aside->held_back.bytes[term];
        out->budget.terms[term].headroom_bytes -= aside->held_back.bytes[term];
    }
    out->verdict = budget_decide(&out->budget, &asker->demand, &(struct charge){0});
    out->is_estimate = true;
    name_all_holders(core, &(struct asker){.priority = asker->priority}, out);
}

void room_forecast_refused(const struct core *core, const struct asker *asker,
                           const struct allocation_refusal *refusal, struct forecast *out)
{
    out->budget = core_budget(core, asker->lease);
    out->budget.caps[refusal->side] = refusal->cap;
    out->verdict = budget_blame_allocator(&out->budget, refusal->side);
    out->is_estimate = true;
    name_all_holders(core, asker, out);
}
