/* What measured peaks add to a plan, and how that is forgotten. */
#include "admission/core/internal.h"

enum {
    RAISE_MARGIN_PART = 32, /* of the peak, on top of what the plan was short by */
    RAISE_LEAST_BYTES = 1 << 20,
    LOCKED_OUT_HALF_LIFE_MS = 600000,
};

static bool raise_side(int64_t peak_bytes, int64_t *need_bytes, int64_t *raise_bytes)
{
    if (peak_bytes <= *need_bytes)
        return false;
    int64_t extra_bytes = peak_bytes - *need_bytes + peak_bytes / RAISE_MARGIN_PART;
    *need_bytes += extra_bytes;
    *raise_bytes += extra_bytes;
    return true;
}

void raise_if_short(struct core *core, struct holder *holder)
{
    struct model *model = holder->run.model;
    int64_t planned_bytes = need_total_bytes(holder->need);
    /* A split is planned afresh each time, and says nothing of the whole model. */
    struct need *raise = holder->run.split ? &(struct need){0} : &model->plan.raise;
    bool device =
        raise_side(holder->peak.device_bytes, &holder->need.device_bytes, &raise->device_bytes);
    bool host = raise_side(holder->peak.host_bytes, &holder->need.host_bytes, &raise->host_bytes);
    if (!device && !host)
        return;
    model->raise_decays_at_ms = 0;
    if (holder->placed.vram_bytes && !holder->placed.gtt_bytes)
        holder->placed.vram_bytes = holder->need.device_bytes;
    note(core, EVENT_PLAN_RAISED, holder_name(holder),
         "'%s' took more %s memory than planned: its plan rises from %s to %s", holder_name(holder),
         device ? "device" : "host", size_format(planned_bytes).text,
         size_format(need_total_bytes(holder->need)).text);
    core->hooks.plan_changed(core, model);
}

/* An external engine's need is only declared, so its peaks are all that is known of it. */
static bool may_decay(const struct model *model)
{
    return !model->spec->command && !model->holder && need_total_bytes(model->plan.raise) > 0;
}

static int64_t decayed_bytes(int64_t raise_bytes, int64_t most_bytes)
{
    int64_t half_bytes = raise_bytes < RAISE_LEAST_BYTES ? raise_bytes : raise_bytes / 2;
    return raise_bytes - MAX(MIN(half_bytes, most_bytes), 0);
}

static void decay(struct core *core, struct model *model, struct need most)
{
    struct need *raise = &model->plan.raise;
    raise->device_bytes = decayed_bytes(raise->device_bytes, most.device_bytes);
    raise->host_bytes = decayed_bytes(raise->host_bytes, most.host_bytes);
    model->raise_decays_at_ms = 0;
    core->hooks.plan_changed(core, model);
}

static int64_t unused_bytes(int64_t need_bytes, int64_t peak_bytes)
{
    return need_bytes - peak_bytes - peak_bytes / RAISE_MARGIN_PART;
}

void raise_decay_after_run(struct core *core, const struct holder *holder)
{
    /* An engine that failed may have had a peak that no sample saw. */
    if (!may_decay(holder->run.model) || holder->run.failed || holder->run.split)
        return;
    struct need unused = {
        .device_bytes = unused_bytes(holder->need.device_bytes, holder->peak.device_bytes),
        .host_bytes = unused_bytes(holder->need.host_bytes, holder->peak.host_bytes)};
    decay(core, holder->run.model, unused);
}

void raise_decay_after_refusal(struct core *core, const struct request *request)
{
    const struct forecast *forecast = &request->forecast;
    struct model *model = request->model;
    int64_t raise_bytes = need_total_bytes(forecast->raise);
    if (!raise_bytes || request->ask.kind == REQUEST_PLAN || !may_decay(model) ||
        forecast->verdict.outcome != OUTCOME_NO_ROOM ||
        forecast->verdict.bound_by == TERM_ALLOCATOR || forecast->verdict.over_bytes > raise_bytes)
        return;
    if (model->raise_decays_at_ms && core->now_ms >= model->raise_decays_at_ms)
        decay(core, model, model->plan.raise);
    if (!model->raise_decays_at_ms)
        model->raise_decays_at_ms = core->now_ms + LOCKED_OUT_HALF_LIFE_MS;
}
