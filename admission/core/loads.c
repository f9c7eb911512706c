/* Requests to load, plan or unload a model. */
#include "admission/core/internal.h"

enum {
    AUTO_REST_WAIT_MS = 30000, /* max_wait = auto, for an engine that rests after a crash */
    UNLOADING_RETRY_S = 5,
};

static struct asker asker_of(const struct model *model, const char *id,
                             const struct model_settings *settings, struct need need)
{
    return (struct asker){.name = id,
                          .demand.need = need,
                          .model = model,
                          .priority = settings->priority,
                          .max_wait_ms =
                              settings->max_wait_ms < 0 ? AUTO_WAIT_MS : settings->max_wait_ms};
}

struct asker loads_asker(const struct request *request, struct need need)
{
    return asker_of(request->model, request->ask.spec->id, request_settings(request), need);
}

struct asker loads_engine_asker(const struct model *model, struct need need)
{
    return asker_of(model, model_id(model), TAILQ_FIRST(&model->names)->spec->settings, need);
}

static struct charge own_charge(const struct core *core, const struct holder *holder)
{
    struct budget budget = core_budget(core, false);
    return ledger_refund(&budget, holder);
}

/* A what-if would take the place of the model's running engine, and so has that engine's room,
 * unless other names would keep the engine. */
static struct asker step_asker(const struct core *core, const struct request *request, size_t step)
{
    const struct model *model = request->model;
    struct asker asker = loads_asker(request, model_need(model, step));
    const struct model *real;
    TAILQ_FOREACH (real, &core->models, link) {
        if (!model->spec->what_if || !real->holder || model_is_shared(real) ||
            !model_find_name(real, asker.name))
            continue;
        asker.model = real;
        asker.demand.owned = own_charge(core, real->holder);
    }
    return asker;
}

static bool fits_with_idle(const struct core *core, const struct request *request, size_t step)
{
    struct asker asker = step_asker(core, request, step);
    return room_with_idle(core, &asker).outcome == OUTCOME_FITS;
}

/* Only the basic shape makes others give way, and a larger one takes what is then left over. So
 * does a projector that the request does not need. Below it, the largest step that needs no wait
 * for a busy model, else the smallest. */
static size_t choose_step(const struct core *core, const struct request *request,
                          const struct set_aside *aside)
{
    const struct model *model = request->model;
    size_t basic =
        request->ask.needs_projector ? model_spec_basic_step(model->spec) : model_text_step(model);
    struct budget budget = core_budget(core, false);
    struct asker asker = step_asker(core, request, basic);
    struct charge credit = room_made_for(core, &budget, &asker, aside);
    size_t step = MIN(MAX(model_first_step(model), model->reshape.step), basic);
    for (; step < basic; step++) {
        asker.demand.need = model_need(model, step);
        if (budget_decide(&budget, &asker.demand, &credit).outcome == OUTCOME_FITS)
            return step;
    }
    size_t count = request->ask.needs_projector ? basic + 1 : model_step_count(model);
    while (step + 1 < count && !fits_with_idle(core, request, step))
        step++;
    return step;
}

static void forecast_step(const struct core *core, struct request *request, size_t step,
                          const struct asker *asker)
{
    const struct model *model = request->model;
    struct forecast *out = &request->forecast;
    const struct engine_plan *plan = &model->plan.dry_run;
    room_forecast(core, asker, out);
    out->step = plan->steps[step];
    out->shape = (struct shape_forecast){step, model_first_step(model),
                                         model_extra_bytes(model, step), .roomiest_step = step};
    out->raise = model->plan.raise;
    out->is_estimate = out->verdict.bound_by == TERM_ALLOCATOR;
    if (out->verdict.outcome != OUTCOME_NO_ROOM || request->ask.needs_projector)
        return;
    while (++step < plan->step_count && !out->fits_with_context)
        if (fits_with_idle(core, request, step))
            out->fits_with_context = plan->steps[step].context;
}

static void start(struct core *core, struct request *request, struct engine_order order,
                  const struct verdict *verdict)
{
    if (engines_start(core, request, order, verdict) < 0)
        request_fail(core, request);
}

static struct engine_order order_of(const struct model *model, size_t step)
{
    return (struct engine_order){.context = model->plan.dry_run.steps[step].context,
                                 .step = step,
                                 .need = model_need(model, step)};
}

/* A new engine would miss the conversations that this one has yet to write. */
static bool saves_for(const struct holder *holder, const struct model *model)
{
    if (!holder_is_stopping(holder) || holder->run.stop_mode == ENGINE_STOP_MODE_DROP)
        return false;
    uint64_t key = model_spec_options(holder->run.launched, holder->run.step)->saving.key;
    for (size_t step = 0; step <= model_spec_basic_step(model->spec); step++)
        if (model_spec_options(model->spec, step)->saving.key == key)
            return true;
    return false;
}

/* True if the request must not start an engine now. */
static bool is_held_off(struct core *core, struct request *request)
{
    struct model *model = request->model;
    for (size_t i = 0; i < core->holder_count; i++) {
        /* Its dry run is about to give its room back, or a death is about to be explained. */
        const struct holder *holder = core->holders[i];
        if (holder_is_of(holder, model) &&
            (holder->run.suspect || (holder_is_stopping(holder) && holder_is_dry_run(holder))))
            return true;
        if (request->ask.kind != REQUEST_PLAN && saves_for(holder, model))
            return true;
    }
    if (core->now_ms >= model->retry_at_ms)
        return false;
    bool crashed = model->failure.kind != FAULT_BAD_FILE && model->failure.kind != FAULT_INVALID;
    int64_t wait_ms = request_settings(request)->max_wait_ms;
    if (crashed &&
        model->retry_at_ms <= request->arrived_ms + (wait_ms < 0 ? AUTO_REST_WAIT_MS : wait_ms))
        return true;
    if (model->failure.kind == FAULT_NO_ROOM) {
        engine_failure_refuse(core, request, model, model->failure.message);
        return true;
    }
    request->fault = model->failure;
    if (crashed) {
        int64_t left_s = (model->retry_at_ms - core->now_ms + 999) / 1000;
        request->retry_after_s = (int32_t)MIN(left_s, 59);
        fault_set(&request->fault, FAULT_ENGINE,
                  "the engine of '%s' failed %d times in a row, and rests for %d s more: %s",
                  request->ask.spec->id, model->crashes, (int)left_s, model->failure.message);
    }
    request_fail(core, request);
    return true;
}

/* Starts the dry run if it has room as things are, or can borrow it. */
static bool try_dry_run(struct core *core, struct request *request, const struct set_aside *aside)
{
    struct asker asker = loads_asker(request, request->model->spec->dry_run);
    struct verdict verdict = room_as_is(core, &asker, aside);
    if (verdict.outcome != OUTCOME_FITS && !dry_run_loan_raise(core, &asker, aside, &verdict))
        return false;
    start(core, request, (struct engine_order){.need = asker.demand.need}, &verdict);
    dry_run_loan_review(core);
    return true;
}

/* The least that the files say it will need, and no less than its dry run. */
static struct asker unplanned_asker(const struct core *core, const struct request *request)
{
    const struct model *model = request->model;
    struct need need = model->spec->dry_run;
    int64_t *weights_bytes =
        core->device.backend == ENGINE_BACKEND_CPU ? &need.host_bytes : &need.device_bytes;
    *weights_bytes = MAX(*weights_bytes, model->spec->tensor_bytes);
    return loads_asker(request, need);
}

static void refuse_unplanned(struct core *core, struct request *request, const struct asker *asker)
{
    room_forecast(core, asker, &request->forecast);
    request->forecast.is_estimate = true;
    refusal_send(core, request, asker->name);
}

static bool may_split(const struct model *model, const struct verdict *here)
{
    return here->outcome != OUTCOME_LATE && split_is_possible(model);
}

static void step_unplanned(struct core *core, struct request *request, struct set_aside *aside)
{
    if (try_dry_run(core, request, aside))
        return;
    struct asker asker = unplanned_asker(core, request);
    /* Until the plan shows that it fits, evict no more than the dry run needs. */
    if (room_with_idle(core, &asker).outcome == OUTCOME_FITS)
        asker.demand.need = request->model->spec->dry_run;
    struct verdict verdict;
    enum room_outcome room = room_seek(core, request, &asker, aside, &verdict);
    if (room == ROOM_NOW)
        try_dry_run(core, request, &(struct set_aside){0});
    else if (room == ROOM_NONE && may_split(request->model, &verdict))
        split_begin(core, request, aside);
    else if (room == ROOM_NONE)
        refuse_unplanned(core, request, &asker);
}

/* The engine that planned goes on to load if it can at once, which saves a start-up. */
static void step_planned(struct core *core, struct request *request, const struct set_aside *aside)
{
    struct model *model = request->model;
    struct asker asker = loads_asker(request, model_need(model, 0));
    asker.demand.owned = own_charge(core, model->holder);
    struct verdict verdict = room_as_is(core, &asker, aside);
    if (verdict.outcome == OUTCOME_FITS && model_first_step(model) == 0 &&
        !dry_run_loan_is_owed(core, model->holder))
        start(core, request, order_of(model, 0), &verdict);
    else
        engines_stop(core, model->holder);
}

/* By default it waits for as long as whoever is draining its model. */
static void wait_behind_drain(struct core *core, struct request *request,
                              const struct set_aside *aside)
{
    const struct holder *holder = request->model->holder;
    if (!holder->run.draining)
        return;
    request_queue(core, request);
    if (request_waits_by_default(request) ||
        core->now_ms < request->arrived_ms + request_max_wait_ms(request))
        return;
    struct asker asker = loads_asker(request, holder->need);
    room_forecast_behind(core, &asker, aside, &request->forecast);
    if (request->forecast.verdict.outcome != OUTCOME_FITS) {
        refusal_send(core, request, asker.name);
        return;
    }
    fault_set(&request->fault, FAULT_QUEUE_FULL,
              "'%s' is finishing its answers to be unloaded, which takes longer than max_wait",
              asker.name);
    request->retry_after_s = UNLOADING_RETRY_S;
    request_fail(core, request);
}

/* Its model was loaded without its projector. If that has room now, the engine finishes its answers
 * and ends, and the request loads another. */
static void step_for_projector(struct core *core, struct request *request,
                               const struct set_aside *aside)
{
    struct holder *holder = request->model->holder;
    if (holder->run.state != RUN_READY)
        return;
    size_t step = model_spec_basic_step(request->model->spec);
    struct asker asker = step_asker(core, request, step);
    asker.demand.owned = own_charge(core, holder);
    if (room_with_idle(core, &asker).outcome != OUTCOME_FITS) {
        forecast_step(core, request, step, &asker);
        refusal_send(core, request, asker.name);
    } else if (holder->run.grants) {
        holder->run.draining = true;
        wait_behind_drain(core, request, aside);
    } else {
        note(core, EVENT_UNLOADING, asker.name, "reloading '%s': its projector has room now",
             asker.name);
        engines_stop(core, holder);
    }
}

static void step_loaded(struct core *core, struct request *request, struct set_aside *aside)
{
    bool grows = request_misses_context(request, request->model->holder) &&
                 reshape_grow_for(core, request, aside);
    if (request->model->holder && (grows || !request_join(core, request)))
        wait_behind_drain(core, request, aside);
}

static bool is_memory_returning(const struct core *core)
{
    for (size_t i = 0; i < core->holder_count; i++)
        if (holder_is_returning(core->holders[i]))
            return true;
    return false;
}

/* The room that was kept for a model is for its own requests, in whatever place they stand. If
 * other programs have taken it, the model is one more that is not loaded. */
static void step_reshaping(struct core *core, struct request *request, struct set_aside *aside)
{
    struct model *model = request->model;
    /* Whoever it made room for goes first. */
    if (request == model->restart && is_memory_returning(core))
        return;
    struct set_aside others = *aside;
    charge_add(&others.promised, &model->reshape.kept, -1);
    size_t step = choose_step(core, request, &others);
    struct asker asker = loads_asker(request, model_need(model, step));
    struct verdict verdict = room_as_is(core, &asker, &others);
    if (verdict.outcome == OUTCOME_FITS)
        start(core, request, order_of(model, step), &verdict);
    else if (is_memory_returning(core) || ledger_awaits_reading(core, &verdict))
        return;
    else
        model->lost = true;
    reshape_end(model, aside);
}

void loads_step(struct core *core, struct request *request, struct set_aside *aside)
{
    struct model *model = request->model;
    if (model->holder) {
        if (model->holder->run.state == RUN_PLANNED && model->holder->run.split)
            split_step(core, request, aside);
        else if (model->holder->run.state == RUN_PLANNED)
            step_planned(core, request, aside);
        else if (request->ask.needs_projector &&
                 model_spec_lacks_projector(model->spec, model->holder->run.step))
            step_for_projector(core, request, aside);
        else
            step_loaded(core, request, aside);
        return;
    }
    if (is_held_off(core, request))
        return;
    if (model->plan.dry_run.step_count == 0) {
        step_unplanned(core, request, aside);
        return;
    }
    if (model->reshape.pending) {
        step_reshaping(core, request, aside);
        return;
    }
    if (request == model->restart && !model->lost)
        return;
    size_t step = choose_step(core, request, aside);
    struct asker asker = loads_asker(request, model_need(model, step));
    struct verdict verdict;
    enum room_outcome room = room_seek(core, request, &asker, aside, &verdict);
    if (room == ROOM_NOW) {
        start(core, request, order_of(model, step), &verdict);
    } else if (room == ROOM_NONE && may_split(model, &verdict)) {
        split_begin(core, request, aside);
    } else if (room == ROOM_NONE) {
        forecast_step(core, request, step, &asker);
        refusal_send(core, request, asker.name);
    }
}

static void step_plan_unplanned(struct core *core, struct request *request,
                                const struct set_aside *aside)
{
    if (is_held_off(core, request) || try_dry_run(core, request, aside))
        return;
    /* A plan evicts nothing, so idle models are no help to it. */
    struct asker asker = unplanned_asker(core, request);
    struct budget budget = core_budget(core, false);
    struct charge returning = room_returning(core, &budget);
    struct demand dry_run = {.need = request->model->spec->dry_run};
    if (budget_decide(&budget, &dry_run, &returning).outcome == OUTCOME_FITS)
        return;
    room_forecast_as_is(core, &asker, &request->forecast);
    request->forecast.is_estimate = true;
    refusal_send(core, request, asker.name);
}

void loads_step_plan(struct core *core, struct request *request, const struct set_aside *aside)
{
    const struct model *model = request->model;
    const struct holder *holder = model->holder;
    const struct engine_plan *plan = &model->plan.dry_run;
    if (holder && holder->run.split) {
        split_step_plan(core, request);
        return;
    }
    if (plan->step_count == 0) {
        if (!request_join(core, request))
            step_plan_unplanned(core, request, aside);
        return;
    }
    for (size_t i = 0; i < core->holder_count; i++)
        if (holder_is_of(core->holders[i], model) && holder_is_dry_run(core->holders[i]) &&
            holder_is_running(core->holders[i]))
            return; /* The figures are only right once its own dry run is gone. */
    if (model->reshape.pending)
        return; /* nor until it has its next shape */
    size_t step = holder ? holder->run.step : choose_step(core, request, aside);
    struct asker asker = step_asker(core, request, step);
    if (holder)
        asker.demand.owned = own_charge(core, holder);
    forecast_step(core, request, step, &asker);
    if (holder && holder_is_in(holder, RUN_READY)) {
        request->forecast.shape.roomiest_step = reshape_roomiest_step(core, holder, aside);
        request->forecast.shape.was_refused = holder->run.shape_was_refused;
    }
    if (request->forecast.verdict.outcome == OUTCOME_LATE)
        refusal_send(core, request, asker.name);
    else
        request_finish(core, request);
}

static bool is_awaited(const struct core *core, const struct holder *holder)
{
    const struct request *request;
    TAILQ_FOREACH (request, &core->requests, link)
        if (request->holder == holder)
            return true;
    return false;
}

/* Any of its names unloads an engine for all of them: whoever asks wants the memory back. */
static bool is_meant(const struct model *model, const struct model_spec *spec, const char *id)
{
    return model_find_name(model, id) || (spec && spec->key == model->spec->key);
}

void loads_step_unload(struct core *core, struct request *request)
{
    const struct model_spec *spec = request->ask.spec;
    const char *id = spec ? spec->id : request->ask.model_id;
    struct model *model;
    TAILQ_FOREACH (model, &core->models, link) {
        if (!is_meant(model, spec, id))
            continue;
        model->lost = false;
        reshape_end(model, NULL);
    }
    bool pending = false;
    for (size_t i = 0; i < core->holder_count; i++) {
        struct holder *holder = core->holders[i];
        if (!holder_has_process(holder) || holder->serial > request->serial ||
            !is_meant(holder->run.model, spec, id))
            continue;
        if (holder->run.state == RUN_STUCK) {
            fault_set(&request->fault, FAULT_ENGINE, "the engine of '%s' (pid %d) cannot be killed",
                      id, (int)holder->pid);
            request_fail(core, request);
            return;
        }
        pending = true;
        if (holder->run.state == RUN_STOPPING)
            continue;
        holder->run.draining = true;
        holder->run.serves_meanwhile = false;
        if (holder->run.grants == 0 && !is_awaited(core, holder)) {
            note(core, EVENT_UNLOADING, id, "unloading '%s', as asked", id);
            engines_stop(core, holder);
        }
    }
    if (!pending)
        request_finish(core, request);
}
