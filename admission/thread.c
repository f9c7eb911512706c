/* The admission thread: feeds the core with messages, samples and the time. */
#include <stdlib.h>

#include "admission/internal.h"
#include "base/account.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"

enum {
    MESSAGES_AT_ONCE = 64,
    STUCK_AFTER_MS = 30000,
};

struct reconfiguration {
    struct config *config;
    struct catalog_entry *entries;
    size_t entry_count;
    int64_t listed_ms;
};

static void on_engine_report(void *holder, const struct engine_report *report)
{
    const struct admission *admission = ((struct holder *)holder)->core->hooks.owner;
    mailbox_send(&admission->mailbox, (struct message){MESSAGE_ENGINE, holder, *report});
}

static void on_plan_changed(struct core *core, const struct model *model)
{
    store_put_plan(&((struct admission *)core->hooks.owner)->store, model);
}

static void on_leases_changed(struct core *core)
{
    store_put_leases(&((struct admission *)core->hooks.owner)->store, core);
}

static void note_context(struct admission *admission, const struct model *model, int32_t context)
{
    if (context != model->spec->options.context && admission->context_count < CONTEXTS_MAX)
        admission->contexts[admission->context_count++] =
            (struct context_in_force){model->spec->key, context};
}

static void list_contexts(struct admission *admission)
{
    admission->context_count = 0;
    const struct model *model;
    TAILQ_FOREACH (model, &admission->core->models, link) {
        size_t step = MAX(model_first_step(model), model->reshape.step);
        if (model->holder && !holder_is_dry_run(model->holder))
            note_context(admission, model, model->holder->run.context);
        else if (model->plan.dry_run.step_count > 0)
            note_context(admission, model, model->plan.dry_run.steps[step].context);
    }
}

/* What the daemon itself could still take. That includes host_reserve, so that a model that was
 * admitted can also be served. */
static int64_t spare_bytes(const struct budget *budget)
{
    static const enum term terms[] = {TERM_HOST, TERM_CGROUP};
    int64_t bytes = INT64_MAX;
    for (size_t i = 0; i < COUNT_OF(terms); i++) {
        const struct term_figures *term = &budget->terms[terms[i]];
        if (term->state == READING_LATE)
            return 0;
        if (term->state == READING_OK)
            bytes = MIN(bytes, term->headroom_bytes + term->reserve_bytes);
    }
    return bytes;
}

static void publish_health(struct admission *admission)
{
    struct budget budget = core_budget(admission->core, false);
    account_follow(spare_bytes(&budget));
    admission->beat_ms = admission->core->now_ms;
    /* If a reader has the lock, the next sample tells it. */
    if (pthread_mutex_trylock(&admission->health_lock) != 0)
        return;
    report_health(admission->core, &admission->health);
    list_contexts(admission);
    history_add(&admission->history, admission->core->now_ms, budget_headroom(&budget));
    pthread_mutex_unlock(&admission->health_lock);
}

/* Returns when to be called again. */
static int64_t keep_sampling(struct admission *admission, int64_t now_ms)
{
    if (admission->sampling)
        return CLOCK_NEVER;
    int64_t due_ms = core_sample_due_ms(admission->core);
    if (due_ms > now_ms)
        return due_ms;
    core_sample_begin(admission->core, &admission->sample);
    admission->sample.daemon_pending_bytes = account_read().promised_bytes;
    admission->sampling = true;
    counter_thread_take(admission->counters, &admission->sample);
    return CLOCK_NEVER;
}

static void take_sample(struct admission *admission, int64_t now_ms)
{
    admission->sampling = false;
    counter_thread_check_age(admission->counters, &admission->sample);
    core_sample_done(admission->core, &admission->sample, now_ms);
    publish_health(admission);
}

static void reconfigure(struct admission *admission, struct reconfiguration *change)
{
    core_reconfigure(admission->core, change->config, change->entries, change->entry_count,
                     change->listed_ms);
    config_unref(admission->reloaded);
    admission->reloaded = change->config;
    catalog_list_free(change->entries, change->entry_count);
    free(change);
}

static void handle(struct admission *admission, const struct message *message, int64_t now_ms)
{
    struct core *core = admission->core;
    switch (message->kind) {
    case MESSAGE_SUBMIT:
        core_submit(core, message->subject, now_ms);
        break;
    case MESSAGE_WITHDRAW:
        core_withdraw(core, message->subject, now_ms);
        ticket_free(message->subject);
        break;
    case MESSAGE_ENGINE:
        core_engine_report(core, message->subject, &message->report, now_ms);
        break;
    case MESSAGE_SAMPLED:
        take_sample(admission, now_ms);
        break;
    case MESSAGE_RECONFIGURE:
        reconfigure(admission, message->subject);
        break;
    case MESSAGE_ANNOUNCE_STOP:
        core->keeps_leases = true;
        break;
    case MESSAGE_CLOSE:
        core_close(core, now_ms);
        break;
    case MESSAGE_REVOKE:
        core_revoke(core, now_ms);
        break;
    case MESSAGE_QUIT:
        admission->quitting = true;
        break;
    }
}

/* An engine that will not exit turns stuck in time. */
static bool may_quit(const struct admission *admission)
{
    return admission->quitting && core_running_engines(admission->core) == 0 &&
           !admission->sampling;
}

static void *run(void *argument)
{
    struct admission *admission = argument;
    while (!may_quit(admission)) {
        struct message messages[MESSAGES_AT_ONCE];
        int64_t wake_ms = keep_sampling(admission, clock_now_ms());
        size_t count = mailbox_receive(&admission->mailbox, wake_ms, messages, MESSAGES_AT_ONCE);
        for (size_t i = 0; i < count; i++)
            handle(admission, &messages[i], clock_now_ms());
        ticket_publish_loads(admission->core);
    }
    return NULL;
}

static void destroy(struct admission *admission)
{
    counter_thread_stop(admission->counters);
    if (admission->core)
        core_free(admission->core);
    mailbox_close(&admission->mailbox);
    config_unref(admission->reloaded);
    config_unref(admission->config);
    free(admission);
}

static int start(struct admission *admission, struct engine_device *device, struct fault *fault)
{
    struct readings first;
    if (store_open(&admission->store, admission->config->state_dir, fault) < 0 ||
        mailbox_open(&admission->mailbox, fault) < 0)
        return -1;
    admission->counters =
        counter_thread_start(admission->config, device, &admission->mailbox, &first, fault);
    if (!admission->counters)
        return -1;
    struct core_hooks hooks = {.owner = admission,
                               .engine_report = on_engine_report,
                               .request_changed = ticket_publish,
                               .plan_changed = on_plan_changed,
                               .leases_changed = on_leases_changed};
    admission->core = core_create(admission->config, device, &first, &hooks, clock_now_ms());
    if (!admission->core)
        return fault_no_memory(fault);
    struct budget budget = core_budget(admission->core, false);
    device->capacity_bytes = budget_capacity_bytes(&budget);
    store_restore_leases(&admission->store, admission->core);
    publish_health(admission);
    return thread_start(&admission->thread, "admission", 0, run, admission) ? fault_no_memory(fault)
                                                                            : 0;
}

struct admission *admission_start(struct config *config, struct engine_device *device,
                                  struct fault *fault)
{
    struct admission *admission = calloc(1, sizeof *admission);
    if (!admission) {
        fault_no_memory(fault);
        return NULL;
    }
    admission->config = config_ref(config);
    admission->max_queue = config->max_queue;
    admission->mailbox = (struct mailbox){-1, -1};
    pthread_mutex_init(&admission->health_lock, NULL);
    if (start(admission, device, fault) == 0)
        return admission;
    store_close(&admission->store);
    destroy(admission);
    return NULL;
}

int admission_reconfigure(struct admission *admission, struct config *config,
                          struct catalog_entry *entries, size_t entry_count, int64_t listed_ms,
                          struct fault *fault)
{
    struct reconfiguration *change = malloc(sizeof *change);
    if (!change) {
        catalog_list_free(entries, entry_count);
        return fault_no_memory(fault);
    }
    *change = (struct reconfiguration){.config = config_ref(config),
                                       .entries = entries,
                                       .entry_count = entry_count,
                                       .listed_ms = listed_ms};
    admission->max_queue = config->max_queue;
    mailbox_send(&admission->mailbox, (struct message){MESSAGE_RECONFIGURE, .subject = change});
    return 0;
}

void admission_announce_stop(struct admission *admission)
{
    admission->closed = true;
    mailbox_send(&admission->mailbox, (struct message){.kind = MESSAGE_ANNOUNCE_STOP});
}

void admission_close(struct admission *admission)
{
    admission->closed = true;
    mailbox_send(&admission->mailbox, (struct message){.kind = MESSAGE_CLOSE});
}

void admission_revoke_all(struct admission *admission)
{
    admission->closed = true;
    mailbox_send(&admission->mailbox, (struct message){.kind = MESSAGE_REVOKE});
}

void admission_halt(struct admission *admission)
{
    admission_revoke_all(admission);
    mailbox_send(&admission->mailbox, (struct message){.kind = MESSAGE_QUIT});
    pthread_join(admission->thread, NULL);
    store_put_leases(&admission->store, admission->core);
    writer_flush(admission->store.writer);
}

void admission_stop(struct admission *admission)
{
    if (!admission)
        return;
    admission_halt(admission);
    store_close(&admission->store);
    bool in_use = false;
    for (size_t i = 0; i < admission->core->holder_count; i++)
        in_use |= holder_is_in(admission->core->holders[i], RUN_STUCK) ||
                  holder_has_server_in(admission->core->holders[i], RUN_STUCK);
    if (in_use)
        log_warn("stopping with an engine still blocked in the kernel");
    else
        destroy(admission);
}

cJSON *admission_health(struct admission *admission, bool *out_serving)
{
    pthread_mutex_lock(&admission->health_lock);
    struct health health = admission->health;
    int64_t silent_ms = clock_now_ms() - admission->beat_ms;
    pthread_mutex_unlock(&admission->health_lock);
    bool stuck = silent_ms > STUCK_AFTER_MS;
    bool closed = admission->closed;
    if (stuck)
        health_add(&health, "admission has had no reading for %d s", (int)(silent_ms / 1000));
    *out_serving = !closed && !stuck;

    cJSON *object = cJSON_CreateObject();
    const char *running = health.reason_count ? "degraded" : "ok";
    json_add_text(object, "status", closed ? "stopping" : running);
    cJSON *reasons = cJSON_AddArrayToObject(object, "reasons");
    for (size_t i = 0; i < health.reason_count; i++)
        json_add_text(reasons, NULL, health.reasons[i]);
    return object;
}

int32_t admission_context(struct admission *admission, const struct model_spec *spec)
{
    int32_t context = spec->options.context;
    pthread_mutex_lock(&admission->health_lock);
    for (size_t i = 0; i < admission->context_count; i++)
        if (admission->contexts[i].key == spec->key)
            context = admission->contexts[i].context;
    pthread_mutex_unlock(&admission->health_lock);
    return context;
}

cJSON *admission_history(struct admission *admission)
{
    pthread_mutex_lock(&admission->health_lock);
    struct history history = admission->history;
    pthread_mutex_unlock(&admission->health_lock);
    return history_describe(&history);
}
