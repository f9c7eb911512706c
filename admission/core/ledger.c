/* Who holds what, and how much of it the counters show. */
#include <stdlib.h>
#include <string.h>

#include "admission/core/internal.h"

enum {
    RELEASED_WITHIN_PART = 8 /* all but this part of its memory: the counters are noisy */
};

struct holder *ledger_add(struct core *core, enum holder_kind kind)
{
    assert(core->holder_count < HOLDERS_MAX);
    struct holder *holder = calloc(1, sizeof *holder);
    if (!holder)
        return NULL;
    holder->core = core;
    holder->serial = ++core->serial;
    holder->kind = kind;
    holder->started_ms = core->now_ms;
    holder->late_since_ms = CLOCK_NEVER;
    core->holders[core->holder_count++] = holder;
    return holder;
}

void ledger_remove(struct core *core, struct holder *holder)
{
    size_t kept = 0;
    for (size_t i = 0; i < core->holder_count; i++)
        if (core->holders[i] != holder)
            core->holders[kept++] = core->holders[i];
    assert(kept + 1 == core->holder_count);
    core->holder_count = kept;
    free(holder);
}

size_t ledger_lease_count(const struct core *core)
{
    size_t count = 0;
    for (size_t i = 0; i < core->holder_count; i++)
        count += holder_is_lease(core->holders[i]);
    return count;
}

const char *holder_name(const struct holder *holder)
{
    if (holder_is_vocabulary(holder))
        return holder->run.model->vocabulary.text;
    return holder_is_engine(holder) ? model_id(holder->run.model) : holder->lease.name;
}

/* An RPC server is our own child, on our own backend. */
static bool lives_elsewhere(const struct holder *holder)
{
    return holder->kind == HOLDER_LEASE;
}

static struct pools known_pools(const struct holder *holder)
{
    return holder_is_late(holder) ? (struct pools){0} : holder->observed;
}

/* Device bytes are one promise, wherever they turn out to land. */
static struct pools pending_pools(const struct holder *holder)
{
    struct pools known = known_pools(holder);
    const struct pools *seen = &known;
    int64_t device_bytes = MAX(holder->need.device_bytes - seen->gtt_bytes - seen->vram_bytes, 0);
    int64_t vram_bytes = MAX(holder->placed.vram_bytes - seen->vram_bytes, 0);
    vram_bytes = MIN(vram_bytes, device_bytes);
    return (struct pools){.gtt_bytes = device_bytes - vram_bytes,
                          .vram_bytes = vram_bytes,
                          .host_bytes = MAX(holder->need.host_bytes - seen->host_bytes, 0)};
}

static void count_holder(struct ledger *ledger, const struct budget *budget,
                         const struct holder *holder)
{
    bool lease = holder_is_lease(holder);
    struct charge pending = budget_charge(budget, pending_pools(holder), lives_elsewhere(holder));
    struct charge observed = budget_charge(budget, known_pools(holder), lives_elsewhere(holder));
    pending.bytes[TERM_LIMIT] = need_total_bytes(holder->need);
    observed.bytes[TERM_LIMIT] = 0;
    if (holder_is_engine(holder))
        charge_add(&pending, &holder->run.lent, -1);
    charge_add(&ledger->pending, &pending, 1);
    charge_add(&ledger->observed, &observed, 1);
    charge_add(&ledger->leased, &pending, lease);
    charge_add(&ledger->leased, &observed, lease);
}

struct budget core_budget(const struct core *core, bool lease)
{
    struct ledger ledger = {0};
    /* Charging needs to know the kind of device, which an empty ledger shows as well. */
    struct budget empty = budget_compute(&core->policy, &core->readings, &ledger, lease);
    for (size_t i = 0; i < core->holder_count; i++)
        if (!holder_has_exited(core->holders[i]))
            count_holder(&ledger, &empty, core->holders[i]);
    /* memory_limit is for models and leases alone. */
    ledger.daemon.bytes[TERM_HOST] = ledger.daemon.bytes[TERM_CGROUP] = core->daemon_pending_bytes;
    charge_add(&ledger.pending, &ledger.daemon, 1);
    memcpy(ledger.caps, core->caps, sizeof ledger.caps);
    return budget_compute(&core->policy, &core->readings, &ledger, lease);
}

struct charge ledger_unused(const struct budget *budget, const struct holder *holder)
{
    return budget_charge(budget, pending_pools(holder), lives_elsewhere(holder));
}

struct charge ledger_refund(const struct budget *budget, const struct holder *holder)
{
    struct ledger ledger = {0};
    if (!holder_has_exited(holder))
        count_holder(&ledger, budget, holder);
    if (!holder_is_in(holder, RUN_GONE))
        charge_add(&ledger.pending, &holder->in_counters, 1);
    return ledger.pending;
}

bool ledger_is_back(const struct core *core, const struct holder *holder)
{
    struct budget budget = core_budget(core, false);
    struct charge left = ledger_refund(&budget, holder);
    struct charge held = budget_charge(&budget, holder->observed, false);
    bool back = true;
    for (int term = 0; term < TERM_COUNT; term++)
        back &= left.bytes[term] <= held.bytes[term] / RELEASED_WITHIN_PART;
    return back;
}

/* A report counts only once a sample has begun after it, so the counters show it too. */
static struct pools reported_pools(const struct holder *holder)
{
    int64_t device_bytes =
        MIN(holder->reported.device_bytes, holder->reported_before_sample.device_bytes);
    int64_t vram_bytes = holder->placed.gtt_bytes    ? MIN(device_bytes, holder->placed.vram_bytes)
                         : holder->placed.vram_bytes ? device_bytes
                                                     : 0;
    return (struct pools){
        .gtt_bytes = device_bytes - vram_bytes,
        .vram_bytes = vram_bytes,
        .host_bytes = MIN(holder->reported.host_bytes, holder->reported_before_sample.host_bytes)};
}

static const struct sampled_process *find_process(const struct sample *sample,
                                                  const struct holder *holder)
{
    for (size_t i = 0; i < sample->process_count; i++)
        if (sample->processes[i].holder_serial == holder->serial)
            return &sample->processes[i];
    return NULL;
}

static const struct process_usage *find_usage(const struct sample *sample,
                                              const struct holder *holder)
{
    const struct sampled_process *process = find_process(sample, holder);
    return process && process->found ? &process->usage : NULL;
}

static void note_lateness(const struct core *core, int64_t *since_ms, bool late)
{
    *since_ms = late ? MIN(*since_ms, core->now_ms) : CLOCK_NEVER;
}

static bool is_recent(const struct core *core, int64_t since_ms)
{
    return since_ms != CLOCK_NEVER && core->now_ms - since_ms < LATE_WAIT_MS;
}

bool ledger_awaits_reading(const struct core *core, const struct verdict *verdict)
{
    if (verdict->outcome == OUTCOME_LATE)
        return is_recent(core, core->late_since_ms[verdict->bound_by]);
    /* What could never fit is no worse off for a process that is counted twice. */
    bool may_be_wrong = verdict->outcome == OUTCOME_NO_ROOM && verdict->retryable;
    for (size_t i = 0; may_be_wrong && i < core->holder_count; i++)
        if (is_recent(core, core->holders[i]->late_since_ms))
            return true;
    return false;
}

static void observe(const struct budget *budget, struct holder *holder,
                    const struct process_usage *usage)
{
    struct pools seen = reported_pools(holder);
    if (usage) {
        seen.host_bytes = usage->host_bytes;
        /* Pages of a lazy table that the kernel took back are still in the high-water mark. */
        holder->most_file_bytes = MAX(holder->most_file_bytes, usage->file_bytes);
        int64_t reclaimed_bytes = holder->most_file_bytes - usage->file_bytes;
        holder->peak.host_bytes =
            MAX(holder->peak.host_bytes, usage->peak_host_bytes - reclaimed_bytes);
    }
    if (usage && usage->device_known) {
        seen.gtt_bytes = usage->gtt_bytes;
        seen.vram_bytes = usage->vram_bytes;
    }
    holder->observed = seen;
    holder->in_counters = budget_charge(budget, seen, lives_elsewhere(holder));
    holder->in_counters.bytes[TERM_LIMIT] = 0;
    holder->peak.host_bytes = MAX(holder->peak.host_bytes, seen.host_bytes);
    holder->peak.device_bytes = MAX(holder->peak.device_bytes, seen.gtt_bytes + seen.vram_bytes);
}

/* Memory that came free is taken to be this engine's, as far as it has any still out. A load
 * that ended between two samples may also have taken more than it was last seen with. */
static void take_back(const struct budget *budget, struct holder *holder, struct charge *freed)
{
    struct charge most = budget_charge(budget, holder->placed, false);
    bool loaded = holder_is_engine(holder) && holder->run.loaded;
    for (int term = 0; term < TERM_LIMIT; term++) {
        if (budget->terms[term].state == READING_LATE)
            continue;
        int64_t *out_bytes = &holder->in_counters.bytes[term];
        int64_t unseen_bytes = loaded ? 0 : MAX(most.bytes[term] - *out_bytes, 0);
        int64_t back_bytes = MAX(freed->bytes[term], -unseen_bytes);
        back_bytes = MIN(back_bytes, *out_bytes);
        freed->bytes[term] -= back_bytes;
        *out_bytes = budget->terms[term].state == READING_OK ? *out_bytes - back_bytes : 0;
    }
}

void ledger_observe(struct core *core, const struct sample *sample)
{
    struct budget before = core_budget(core, false);
    core->readings = sample->readings;
    core->daemon_pending_bytes = sample->daemon_pending_bytes;
    struct budget now = core_budget(core, false);
    struct charge freed = {0};
    struct budget of_leases = core_budget(core, true);
    for (int term = 0; term < TERM_ALLOCATOR; term++) {
        if (before.terms[term].state == READING_OK || before.terms[term].state == READING_LATE)
            freed.bytes[term] = now.terms[term].free_bytes - before.terms[term].free_bytes;
        note_lateness(core, &core->late_since_ms[term],
                      now.terms[term].state == READING_LATE ||
                          of_leases.terms[term].state == READING_LATE);
    }

    /* An ending engine's pages leave its own accounts before they reach the counters, so it
     * keeps the figures that it was last seen with. */
    struct holder *ending[HOLDERS_MAX];
    size_t ending_count = 0;
    struct charge grown = {0};
    for (size_t i = 0; i < core->holder_count; i++) {
        struct holder *holder = core->holders[i];
        const struct process_usage *usage = find_usage(sample, holder);
        const struct sampled_process *process = find_process(sample, holder);
        if (process)
            note_lateness(core, &holder->late_since_ms, process->late);
        if (holder_is_returning(holder) && holder_has_exited(holder)) {
            ending[ending_count++] = holder;
        } else if (holder->kind == HOLDER_LEASE || holder_is_lending(holder)) {
            if (!holder_is_late(holder))
                observe(&now, holder, usage);
        } else if (usage && holder_is_live(holder)) {
            charge_add(&grown, &holder->in_counters, -1);
            observe(&now, holder, usage);
            charge_add(&grown, &holder->in_counters, 1);
        }
    }
    for (size_t i = 0; i < core->holder_count; i++)
        if (holder_is_stopping(core->holders[i]) ||
            holder_has_server_in(core->holders[i], RUN_STOPPING) ||
            (holder_is_live(core->holders[i]) && !holder_is_late(core->holders[i]) &&
             !find_usage(sample, core->holders[i])))
            ending[ending_count++] = core->holders[i];
    /* Processes are read before the counters, so the last sample may have had some of this growth
     * in its counters already. To count that again would make it look like memory that is back. */
    for (int term = 0; term < TERM_LIMIT; term++)
        freed.bytes[term] +=
            grown.bytes[term] - MIN(MAX(grown.bytes[term], 0), core->unexplained.bytes[term]);
    for (size_t i = 0; i < ending_count; i++)
        take_back(&now, ending[i], &freed);
    for (int term = 0; term < TERM_LIMIT; term++)
        core->unexplained.bytes[term] = MAX(-freed.bytes[term], 0);
}
