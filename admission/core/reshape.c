/* Giving an idle model another shape. Its engine ends, the room of the new shape is kept for it,
 * and restart.c asks for it again. */
#include "admission/core/internal.h"

enum {
    /* Of idleness with room to spare, so that jobs which come and go cause few reloads. */
    REGROW_AFTER_MS = 120000,
};

bool reshape_has_extra(const struct holder *holder)
{
    return holder_is_engine(holder) && !holder_is_dry_run(holder) &&
           !holder_is_vocabulary(holder) && !holder_is_split(holder) &&
           !holder->run.model->superseded && holder->run.step < model_text_step(holder->run.model);
}

struct charge reshape_refund(const struct budget *budget, const struct holder *holder, size_t step)
{
    struct charge refund = ledger_refund(budget, holder);
    struct pools pools =
        budget_place(budget, model_need(holder->run.model, step), refund.bytes[TERM_VRAM]);
    struct charge kept = budget_charge(budget, pools, false);
    charge_add(&refund, &kept, -1);
    return refund;
}

void reshape_begin(struct core *core, struct holder *holder, size_t step)
{
    struct model *model = holder->run.model;
    struct budget budget = core_budget(core, false);
    struct charge kept = ledger_refund(&budget, holder);
    struct charge refund = reshape_refund(&budget, holder, step);
    charge_add(&kept, &refund, -1);
    model->reshape = (struct reshape){
        .pending = true, .step = step, .kept = kept, .last_used_ms = holder->run.last_used_ms};
    engines_stop(core, holder);
}

void reshape_end(struct model *model, struct set_aside *aside)
{
    if (aside && model->reshape.pending)
        charge_add(&aside->promised, &model->reshape.kept, -1);
    model->reshape = (struct reshape){0};
}

struct charge reshape_kept(const struct core *core)
{
    struct charge sum = {0};
    const struct model *model;
    TAILQ_FOREACH (model, &core->models, link)
        charge_add(&sum, &model->reshape.kept, 1);
    return sum;
}

static bool is_anyone_waiting(const struct core *core)
{
    const struct request *request;
    TAILQ_FOREACH (request, &core->requests, link)
        if (!request->granted && request->ask.kind != REQUEST_BUDGET)
            return true;
    return false;
}

static bool fits_in_its_place(const struct core *core, const struct holder *holder, size_t step,
                              const struct set_aside *aside)
{
    const struct model *model = holder->run.model;
    struct budget budget = core_budget(core, false);
    struct asker asker = loads_engine_asker(model, model_need(model, step));
    asker.demand.owned = ledger_refund(&budget, holder);
    return room_as_is(core, &asker, aside).outcome == OUTCOME_FITS;
}

size_t reshape_roomiest_step(const struct core *core, const struct holder *holder,
                             const struct set_aside *aside)
{
    if (holder->run.model->superseded || holder_is_split(holder) || holder->run.shape_was_refused)
        return holder->run.step;
    for (size_t step = model_first_step(holder->run.model); step < holder->run.step; step++)
        if (fits_in_its_place(core, holder, step, aside))
            return step;
    return holder->run.step;
}

void reshape_replace_cut_off(struct core *core)
{
    for (size_t i = 0; i < core->holder_count; i++) {
        struct holder *holder = core->holders[i];
        if (!holder_is_in(holder, RUN_READY) || !holder->run.cut_off || holder->run.grants ||
            holder->run.borrower || holder->run.model->superseded || is_anyone_waiting(core))
            continue;
        /* No room can be kept on a peer, so a split waits for its next request. */
        bool split = holder_is_split(holder);
        struct set_aside aside = {.promised = reshape_kept(core)};
        if (!split && !fits_in_its_place(core, holder, holder->run.step, &aside))
            continue;
        note(core, EVENT_UNLOADING, holder_name(holder),
             "%s '%s': its folder of saved conversations is gone, and its sandbox allows no other",
             split ? "unloading" : "reloading", holder_name(holder));
        if (split)
            engines_stop(core, holder);
        else
            reshape_begin(core, holder, holder->run.step);
    }
}

bool reshape_grow_for(struct core *core, struct request *request, struct set_aside *aside)
{
    struct model *model = request->model;
    struct holder *holder = model->holder;
    if (holder->run.state != RUN_READY || holder->run.borrower)
        return true;
    size_t step = reshape_roomiest_step(core, holder, aside);
    int32_t context = model->plan.dry_run.steps[step].context;
    bool grows = step < holder->run.step && context >= request->ask.least_context;
    if (grows && holder->run.grants) {
        holder->run.draining = true;
        holder->run.serves_meanwhile = false;
        return true;
    }
    request->ask.least_context = 0; /* one reload at most, whatever comes of it */
    if (!grows)
        return false;
    note(core, EVENT_UNLOADING, holder_name(holder),
         "reloading '%s': a prompt needs its shape with context %d, which has room again",
         holder_name(holder), context);
    reshape_begin(core, holder, step);
    charge_add(&aside->promised, &model->reshape.kept, 1);
    return true;
}

void reshape_regrow(struct core *core)
{
    for (size_t i = 0; i < core->holder_count; i++) {
        struct holder *holder = core->holders[i];
        if (!holder_is_in(holder, RUN_READY) ||
            holder->run.step > model_text_step(holder->run.model))
            continue;
        struct set_aside aside = {.promised = reshape_kept(core)};
        size_t step = reshape_roomiest_step(core, holder, &aside);
        if (step == holder->run.step)
            holder->run.cramped_ms = core->now_ms;
        int64_t calm_ms = core->now_ms - MAX(holder->run.cramped_ms, holder->run.last_used_ms);
        if (calm_ms < REGROW_AFTER_MS || holder->run.grants || holder->run.borrower ||
            is_anyone_waiting(core))
            continue;
        note(core, EVENT_UNLOADING, holder_name(holder),
             "reloading '%s': its shape with context %d has room again", holder_name(holder),
             holder->run.model->plan.dry_run.steps[step].context);
        reshape_begin(core, holder, step);
    }
}
