/* An engine's life, from its reservation until its memory is back. */
#include <inttypes.h>

#include "admission/core/internal.h"
#include "base/log.h"

enum {
    OOM_KILL_WINDOW_MS = 3000, /* a kill counted this shortly before a death explains it */
};

struct context_words {
    char text[32];
};

static struct context_words at_context(int32_t context)
{
    struct context_words words = {""};
    if (context != CONTEXT_UNKNOWN)
        (void)snprintf(words.text, sizeof words.text, " with context %d", context);
    return words;
}

static int launch(struct core *core, struct model *model, struct engine_order order,
                  struct fault *fault)
{
    if (core->holder_count - ledger_lease_count(core) >= ENGINES_MAX)
        return fault_set(fault, FAULT_QUEUE_FULL, "%d engines are running, which is the most",
                         ENGINES_MAX);
    struct engine_peering peering =
        order.split ? split_peering(core, model) : (struct engine_peering){0};
    struct holder *holder = ledger_add(core, HOLDER_ENGINE);
    if (!holder)
        return fault_no_memory(fault);
    holder->engine = engine_start(&(struct engine_launch){
        .name = model->spec->id,
        .options = model_spec_options(model->spec, order.step),
        .command = model->spec->command,
        .environment = (const char *const *)model->spec->settings->environment.items,
        .load_context = order.context,
        .vocabulary_only = *model->vocabulary.text,
        .load_timeout_ms = core->config->load_timeout_ms,
        .decode_timeout_ms = core->config->decode_timeout_ms,
        .stop_timeout_ms = core->config->release_timeout_ms,
        .peering = peering,
        .report = core->hooks.engine_report,
        .owner = holder,
    });
    if (!holder->engine) {
        ledger_remove(core, holder);
        return fault_no_memory(fault);
    }
    holder->run = (struct engine_run){.state = RUN_PLANNING,
                                      .model = model,
                                      .launched = model_spec_ref(model->spec),
                                      .vocabulary_only = *model->vocabulary.text,
                                      .split = order.split,
                                      .step = order.step,
                                      .reshaped = model->reshape.pending,
                                      .shape_was_refused = model->reshape.refused};
    model->users++;
    model->holder = holder;
    return 0;
}

static void note_loading(struct core *core, const struct holder *holder, const char *id)
{
    const struct model_spec *spec = holder->run.launched;
    int32_t context = holder->run.context;
    note(core, EVENT_LOADING, id, "loading '%s'%s: needs %s", id, at_context(context).text,
         size_format(need_total_bytes(holder->need)).text);
    if (model_spec_is_stretched(spec, context))
        log_warn("'%s' was trained for %d tokens, and its answers will degrade past that: set "
                 "context = max in place of %d, or stretch it with the RoPE settings",
                 id, spec->info.trained_context, context);
}

int engines_start(struct core *core, struct request *request, struct engine_order order,
                  const struct verdict *verdict)
{
    int32_t context = order.context;
    struct need need = order.need;
    assert(verdict->outcome == OUTCOME_FITS);
    struct model *model = request->model;
    const char *id = request->ask.spec->id;
    model_put_first(model, id);
    log_debug("%s '%s': needs %" PRId64 " device and %" PRId64 " host bytes; %s is tightest, with "
              "%" PRId64 " bytes of headroom now",
              context ? "admitting" : "planning", id, need.device_bytes, need.host_bytes,
              term_name(verdict->bound_by), verdict->headroom_bytes);
    struct budget budget = core_budget(core, false);
    struct charge own = {0};
    if (model->holder) {
        own = ledger_refund(&budget, model->holder);
        engine_load(model->holder->engine, context);
    } else {
        launch(core, model, order, &request->fault);
    }
    struct holder *holder = model->holder;
    if (!holder)
        return -1;
    holder->run.state = context ? RUN_LOADING : RUN_PLANNING;
    holder->run.context = context;
    holder->need = need;
    holder->placed = verdict->placed;
    holder->run.last_used_ms = holder->run.reshaped ? model->reshape.last_used_ms : core->now_ms;
    if (!holder->run.reshaped)
        model->keep_alive_ms = 0;
    for (enum side side = 0; side < SIDE_COUNT; side++)
        holder->run.admitted_headroom_bytes[side] = budget_side_headroom(&budget, side, &own).bytes;
    if (context && !holder_is_vocabulary(holder))
        note_loading(core, holder, id);
    requests_join_all(core, holder);
    return 0;
}

static enum engine_stop_mode choose_stop_mode(const struct core *core, const struct holder *holder)
{
    if (holder->run.state != RUN_READY || holder->run.loaded->task != ENGINE_TASK_GENERATE ||
        !holder->run.launched->options.saving.state_dir || holder->run.model->saving_off ||
        holder->run.cut_off || !core->config->save_quota_bytes)
        return ENGINE_STOP_MODE_DROP;
    struct budget budget = core_budget(core, false);
    const struct term_figures *host = &budget.terms[TERM_HOST];
    if (host->state == READING_OK && host->headroom_bytes < 0) {
        log_warn("not saving the conversations of '%s': host headroom is %s", holder_name(holder),
                 size_format(host->headroom_bytes).text);
        return ENGINE_STOP_MODE_DROP;
    }
    bool limited = budget.terms[TERM_CGROUP].state == READING_OK;
    return limited && !core->closed ? ENGINE_STOP_MODE_FLUSH : ENGINE_STOP_MODE_SAVE;
}

void engines_stop(struct core *core, struct holder *holder)
{
    if (!holder_is_live(holder))
        return;
    if (holder->run.state == RUN_READY && !holder->run.failed)
        holder->run.model->crashes = 0;
    holder->run.stop_mode = choose_stop_mode(core, holder);
    holder->run.state = RUN_STOPPING;
    holder->run.deadline_ms = core->now_ms + core->config->release_timeout_ms + KILL_GRACE_MS;
    holder->run.draining = false;
    holder->run.model->holder = NULL;
    engine_stop(holder->engine, holder->run.stop_mode);
}

void engines_collect(struct core *core, struct holder *holder)
{
    if (holder->run.state != RUN_GONE || holder->run.grants > 0 || holder->run.suspect)
        return;
    engine_free(holder->engine);
    model_spec_unref(holder->run.launched);
    model_release(core, holder->run.model);
    ledger_remove(core, holder);
}

/* So that room for a plan is also room for the dry run that makes it, cached or not. */
static void cover_dry_run(struct engine_plan *plan, struct need dry_run)
{
    for (size_t i = 0; i < plan->step_count; i++) {
        struct engine_plan_step *step = &plan->steps[i];
        int64_t short_bytes = MAX(dry_run.host_bytes - step->total.host_bytes, 0);
        step->total.host_bytes += short_bytes;
        step->overhead.host_bytes += short_bytes;
    }
}

static void on_planned(struct core *core, struct holder *holder, const struct engine_plan *plan)
{
    struct model *model = holder->run.model;
    model->plan.dry_run = *plan;
    cover_dry_run(&model->plan.dry_run, model->spec->dry_run);
    model->failure.kind = FAULT_NONE;
    holder->run.state = RUN_PLANNED;
    size_t step = model_first_step(model);
    struct need need = model_need(model, step);
    note(core, EVENT_PLANNED, model_id(model), "'%s' needs %s device and %s host%s",
         model_id(model), size_format(need.device_bytes).text, size_format(need.host_bytes).text,
         at_context(plan->steps[step].context).text);
    core->hooks.plan_changed(core, model);
    requests_join_all(core, holder);
}

static void note_ready(struct core *core, const struct holder *holder,
                       const struct engine_model *loaded)
{
    histogram_observe(&core->load_times, core->now_ms - holder->started_ms);
    const char *name = holder_name(holder);
    double took_s = (double)(core->now_ms - holder->started_ms) / 1000;
    if (loaded->layers == 0) /* it does not say */
        note(core, EVENT_READY, name, "'%s' is ready after %.1f s", name, took_s);
    else
        note(core, EVENT_READY, name,
             "'%s' is ready after %.1f s, with %d of %d layers on the GPU (%s: %s)", name, took_s,
             loaded->device_layers, loaded->layers, engine_backend_name(core->device.backend),
             core->device.reason);
}

static void on_ready(struct core *core, struct holder *holder, const struct engine_model *loaded)
{
    holder->run.state = RUN_READY;
    holder->run.loaded = loaded;
    holder->reported = loaded->buffers;
    holder->run.progress = 1;
    holder->run.ready_ms = holder->run.cramped_ms = core->now_ms;
    if (!holder->run.reshaped)
        holder->run.last_used_ms = core->now_ms;
    holder->run.model->failure.kind = FAULT_NONE;
    holder->run.model->lost = false;
    holder->run.model->revive_at_ms = 0;
    if (!holder_is_vocabulary(holder))
        note_ready(core, holder, loaded);
    requests_join_all(core, holder);
}

static void on_exited(struct core *core, struct holder *holder)
{
    const struct pools *seen = &holder->observed;
    /* A dry run's few host pages are back by the time that it is reaped. */
    bool lags = !holder_is_dry_run(holder) || seen->gtt_bytes + seen->vram_bytes > 0;
    holder->run.state = lags ? RUN_RELEASING : RUN_GONE;
    holder->run.deadline_ms = core->now_ms + core->config->release_timeout_ms;
    if (holder->run.loaded && !holder_is_vocabulary(holder)) {
        holder->run.model->last_peak = holder->peak;
        raise_decay_after_run(core, holder);
        note(core, EVENT_UNLOADED, holder_name(holder), "'%s' is unloaded: peak %s, plan %s",
             holder_name(holder), size_format(need_total_bytes(holder->peak)).text,
             size_format(need_total_bytes(holder->need)).text);
    }
    engines_collect(core, holder);
}

static void on_failed(struct core *core, struct holder *holder,
                      const struct engine_failure *failure)
{
    holder->run.failed = true;
    engines_stop(core, holder);
    if (failure->figures) {
        split_refused(core, holder, failure);
        return;
    }
    if (!failure->killed) {
        engine_failure_handle(core, holder, failure, false);
        return;
    }
    holder->run.suspect = failure;
    holder->run.suspect_serial = ++core->serial;
}

void core_engine_report(struct core *core, struct holder *holder,
                        const struct engine_report *report, int64_t now_ms)
{
    core->now_ms = now_ms;
    if (report->kind == ENGINE_STARTED) {
        holder->pid = report->pid;
        holder->keeper_pid = report->keeper_pid;
        return;
    }
    if (report->kind == ENGINE_PROGRESS) {
        if (holder_is_engine(holder))
            holder->run.progress = report->progress;
        return;
    }
    if (report->kind == ENGINE_SAVING) {
        if (holder_is_engine(holder))
            holder->run.deadline_ms += holder->run.launched->options.saving.timeout_ms;
        return;
    }
    core->wants_sample = true;
    /* Any other report may have crossed our engine_stop. */
    bool wanted = holder_is_live(holder);
    if (holder->kind == HOLDER_LENDER)
        lending_report(core, holder, report);
    else if (report->kind == ENGINE_EXITED)
        on_exited(core, holder);
    else if (wanted && report->kind == ENGINE_PLANNED && holder->run.split)
        split_planned(core, holder, report->plan);
    else if (wanted && report->kind == ENGINE_PLANNED)
        on_planned(core, holder, report->plan);
    else if (wanted && report->kind == ENGINE_READY)
        on_ready(core, holder, report->model);
    else if (report->kind == ENGINE_CUT_OFF)
        holder->run.cut_off = true;
    else if (wanted && report->kind == ENGINE_FAILED)
        on_failed(core, holder, report->failure);
}

static void review_release(struct core *core, struct holder *holder)
{
    struct budget budget = core_budget(core, false);
    struct charge left = ledger_refund(&budget, holder);
    bool back = ledger_is_back(core, holder);
    if (!back && core->now_ms < holder->run.deadline_ms)
        return;
    holder->run.state = RUN_GONE;
    if (!back && left.bytes[TERM_GTT] + left.bytes[TERM_VRAM] > 0)
        note(core, EVENT_NOT_RELEASED, holder_name(holder),
             "%s of device memory has not come back since '%s' exited",
             size_format(left.bytes[TERM_GTT] + left.bytes[TERM_VRAM]).text, holder_name(holder));
}

static void review(struct core *core, struct holder *holder, const struct sample *sample)
{
    if (holder->run.suspect && holder->run.suspect_serial < sample->serial) {
        const struct engine_failure *failure = holder->run.suspect;
        holder->run.suspect = NULL;
        engine_failure_handle(core, holder, failure,
                              core->oom_kill_seen_ms > core->now_ms - OOM_KILL_WINDOW_MS);
    }
    if (holder->run.state == RUN_LOADING || holder->run.state == RUN_READY) {
        raise_if_short(core, holder);
    } else if (holder->run.state == RUN_STOPPING && core->now_ms >= holder->run.deadline_ms) {
        holder->run.state = RUN_STUCK;
        note(core, EVENT_FAILED, holder_name(holder),
             "the engine of '%s' (pid %d) cannot be killed; its %s stay charged",
             holder_name(holder), (int)holder->pid,
             size_format(need_total_bytes(holder->need)).text);
    } else if (holder->run.state == RUN_RELEASING) {
        review_release(core, holder);
    }
    engines_collect(core, holder);
}

void engines_review(struct core *core, const struct sample *sample)
{
    for (size_t i = core->holder_count; i-- > 0;)
        if (holder_is_engine(core->holders[i]))
            review(core, core->holders[i], sample);
}

size_t core_running_engines(const struct core *core)
{
    size_t count = 0;
    for (size_t i = 0; i < core->holder_count; i++)
        count += holder_is_running(core->holders[i]) || lending_is_running(core->holders[i]);
    return count;
}
