#include "engine/worker/generate/scheduler.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/protocol/model.h"
#include "engine/worker/generate/saver.h"
#include "engine/worker/kv/reuse.h"

enum {
    STALL_GRACE_MS = 1000, /* how long a reader may be behind and still keep a wanted slot */
    SPARE_CELLS = 16,      /* for each sequence, so that a start is not followed by a pause */
    /* A prefill holds up every running answer, so a sequence waits for the room to restore its file
     * this many times as long as that prefill would take. */
    WAIT_PER_PREFILL = 8,
};

int scheduler_init(struct scheduler *scheduler, struct cache *cache, const struct job_rules *rules,
                   struct fault *fault)
{
    *scheduler = (struct scheduler){
        .cache = cache,
        .rules = rules,
        .running = calloc((size_t)cache->slot_count, sizeof(struct sequence *)),
    };
    TAILQ_INIT(&scheduler->waiting);
    return scheduler->running ? 0 : fault_no_memory(fault);
}

/* One request for an editor's completion passes the others, but its further results do not. */
static bool skips_the_queue(const struct sequence *sequence)
{
    return job_is_autocomplete(sequence->job) && !sequence->index && !sequence->own_tokens;
}

static bool goes_before(const struct sequence *one, const struct sequence *other)
{
    /* Its conversation is in a slot that any other could take. */
    if (one->read_ahead != other->read_ahead)
        return one->read_ahead;
    if (skips_the_queue(one) != skips_the_queue(other))
        return skips_the_queue(one);
    return one->order < other->order;
}

static void enqueue(struct scheduler *scheduler, struct sequence *sequence)
{
    struct sequence *later = NULL;
    TAILQ_FOREACH (later, &scheduler->waiting, link)
        if (goes_before(sequence, later))
            break;
    if (later)
        TAILQ_INSERT_BEFORE(later, sequence, link);
    else
        TAILQ_INSERT_TAIL(&scheduler->waiting, sequence, link);
}

static void enqueue_next_result(struct scheduler *scheduler, struct job *job, uint64_t order)
{
    if (job->begun == job->prompt_count * job->choices)
        return;
    struct sequence *sequence = sequence_create(job, job->begun, scheduler->rules);
    if (!sequence) {
        struct fault fault;
        fault_no_memory(&fault);
        job_fail(job, &fault);
        return;
    }
    job->begun++;
    sequence->order = order;
    enqueue(scheduler, sequence);
}

void scheduler_add(struct scheduler *scheduler, struct job *job)
{
    enqueue_next_result(scheduler, job, scheduler->arrivals++ * ENGINE_CHOICES_MAX);
    if (!job->begun)
        job_close(job);
}

static void vacate(struct scheduler *scheduler, struct sequence *sequence)
{
    cache_release(scheduler->cache, sequence->slot);
    scheduler->running[sequence->slot] = NULL;
    scheduler->running_count--;
    sequence->slot = -1;
}

/* A job lives as long as it has a sequence. */
static void retire(struct scheduler *scheduler, struct sequence *sequence)
{
    struct job *job = sequence->job;
    if (sequence->slot >= 0)
        vacate(scheduler, sequence);
    else
        TAILQ_REMOVE(&scheduler->waiting, sequence, link);
    if (sequence->failure.kind)
        job_fail(job, &sequence->failure);
    job->finished += sequence->finished;
    sequence_free(sequence);
    if (++job->retired == job->begun)
        job_close(job);
}

static void retire_where(struct scheduler *scheduler, bool all)
{
    for (int32_t slot = 0; slot < scheduler->cache->slot_count; slot++) {
        struct sequence *sequence = scheduler->running[slot];
        if (sequence &&
            (all || sequence->finished || sequence->failure.kind || job_is_over(sequence->job)))
            retire(scheduler, sequence);
    }
    for (struct sequence *sequence = TAILQ_FIRST(&scheduler->waiting), *next; sequence;
         sequence = next) {
        next = TAILQ_NEXT(sequence, link);
        if (all || job_is_over(sequence->job))
            retire(scheduler, sequence);
    }
}

void scheduler_reap(struct scheduler *scheduler)
{
    retire_where(scheduler, false);
}

void scheduler_free(struct scheduler *scheduler)
{
    if (scheduler->running)
        retire_where(scheduler, true);
    free((void *)scheduler->running);
    scheduler->running = NULL;
}

static bool has_slot(const struct scheduler *scheduler, const struct job *job)
{
    for (int32_t slot = 0; slot < scheduler->cache->slot_count; slot++)
        if (scheduler->running[slot] && scheduler->running[slot]->job == job)
            return true;
    return false;
}

/* Its tokens stay in the slot until the room is needed, so resuming often costs nothing. */
static void pause_sequence(struct scheduler *scheduler, struct sequence *sequence)
{
    int64_t more_bytes =
        (sequence->run.count - sequence->charged_tokens) * (int64_t)sizeof(llama_token);
    job_charge(sequence->job, sequence->job->charged_bytes + more_bytes);
    sequence->charged_tokens = sequence->run.count;
    log_info("pausing a sequence of %d tokens: %s", sequence->run.count,
             sequence->stalled_since_ms ? "its reader is behind" : "the KV pool is full");
    sequence->stalled_since_ms = 0;
    int32_t held = scheduler->cache->slots[sequence->slot].run.count;
    vacate(scheduler, sequence);
    enqueue(scheduler, sequence);
    if (!has_slot(scheduler, sequence->job))
        sequence_report_progress(sequence, held);
}

int32_t scheduler_pause_one(struct scheduler *scheduler)
{
    struct sequence *chosen = NULL;
    for (int32_t slot = 0; slot < scheduler->cache->slot_count; slot++) {
        struct sequence *sequence = scheduler->running[slot];
        if (sequence && (!chosen || sequence->stalled_since_ms ||
                         (!chosen->stalled_since_ms && sequence->order > chosen->order)))
            chosen = sequence;
    }
    if (!chosen)
        return -1;
    int32_t slot = chosen->slot;
    pause_sequence(scheduler, chosen);
    return slot;
}

static bool pause_stalled(struct scheduler *scheduler)
{
    for (int32_t slot = 0; slot < scheduler->cache->slot_count; slot++) {
        struct sequence *sequence = scheduler->running[slot];
        if (sequence && sequence->stalled_since_ms &&
            clock_now_ms() - sequence->stalled_since_ms >= STALL_GRACE_MS) {
            pause_sequence(scheduler, sequence);
            return true;
        }
    }
    return false;
}

/* Whether a running sequence is about to compute enough of this one's tokens to wait for it. */
static bool follows_another(struct scheduler *scheduler, const struct sequence *sequence,
                            int32_t reused)
{
    const struct cache *cache = scheduler->cache;
    for (int32_t slot = 0; slot < cache->slot_count; slot++) {
        struct sequence *leader = scheduler->running[slot];
        int32_t held = cache->slots[slot].run.count;
        if (!leader || leader->stalled_since_ms || held + 1 >= leader->run.count)
            continue;
        int32_t common =
            token_run_common_prefix(&leader->run, &sequence->run,
                                    MIN(leader->run.count - 1, sequence_first_output(sequence)));
        if (common <= held || common - reused < reuse_least_tokens(cache))
            continue;
        if (leader->branch_count <= held || common < leader->branch_count)
            leader->branch_count = common;
        return true;
    }
    return false;
}

/* Whether the pool can hold `count` cells beside all that the running ones are known to need. */
static bool fits(const struct scheduler *scheduler, int32_t count,
                 const struct slot_choice *placement)
{
    const struct cache *cache = scheduler->cache;
    if (!cache->pool_cells || !scheduler->running_count)
        return true;
    int64_t cells = cache_busy_cells(cache) + count + SPARE_CELLS;
    /* Windows are never shared, and their own pool is no larger. */
    int64_t window_cells = MIN(count, cache->window_tokens) + SPARE_CELLS;
    int32_t shared = 0;
    for (int32_t slot = 0; slot < cache->slot_count; slot++) {
        if (!scheduler->running[slot])
            continue;
        cells += scheduler->running[slot]->run.count - cache->slots[slot].run.count + SPARE_CELLS;
        window_cells +=
            MIN(scheduler->running[slot]->run.count, cache->window_tokens) + SPARE_CELLS;
        shared = MAX(shared, MIN(placement->reused, cache_shared(cache, placement->source, slot)));
    }
    return MAX(cells - shared, window_cells) <= cache->pool_cells;
}

/* Restored cells are shared with nobody. */
static bool fits_restored(const struct scheduler *scheduler, const struct sequence *sequence)
{
    return fits(scheduler, MAX(sequence->run.count, sequence->saved.cells),
                &(struct slot_choice){0});
}

static bool waits_to_restore(const struct scheduler *scheduler, struct sequence *sequence,
                             const struct slot_choice *placement)
{
    if (!scheduler->cache->pool_cells || !scheduler->running_count)
        return false;
    if (!sequence->restore_by_ms)
        sequence->saved = saver_offer(scheduler->saver, sequence, placement->reused);
    if (!sequence->saved.cells || fits_restored(scheduler, sequence))
        return false;
    if (!sequence->restore_by_ms)
        sequence->restore_by_ms =
            clock_now_ms() + (int64_t)(sequence->saved.spared_ms * WAIT_PER_PREFILL);
    return clock_now_ms() < sequence->restore_by_ms;
}

static enum resume_kind kind_of_start(const struct cache *cache, const struct sequence *sequence,
                                      const struct slot_choice *placement)
{
    int32_t earlier = cache->slots[placement->source].prompt_count;
    if (sequence->job->last_speaker == ENGINE_SPEAKER_USER || !placement->reused ||
        sequence->job->task_end > placement->matched ||
        !reuse_continues(earlier, placement->matched))
        return RESUME_OPENS;
    /* Only a chat is known to go on as it did. */
    return sequence->job->last_speaker == ENGINE_SPEAKER_TOOL && placement->matched >= earlier - 1
               ? RESUME_EXTENDS
               : RESUME_REWRITES;
}

static void plan_checkpoints(struct cache *cache, struct sequence *sequence, enum resume_kind kind)
{
    int32_t held = cache->slots[sequence->slot].run.count;
    const struct checkpoint *latest = checkpoints_find(&cache->checkpoints, &sequence->run, held);
    struct resume_points *points = &sequence->resume_points;
    struct resume_start start = {sequence->prompt_count, held, latest ? latest->count : 0, kind,
                                 sequence->job->task_end};
    *points = resume_points_find(&sequence->run, sequence->vocab, start);
    if (points->count && points->counts[0] == held && !cache->copy_pending)
        cache_anchor(cache, sequence->slot);
}

/* Returns 1 if the sequence must wait for its file. */
static int seat(struct scheduler *scheduler, struct sequence *sequence,
                struct slot_choice *placement, struct fault *fault)
{
    struct cache *cache = scheduler->cache;
    bool may_restore = fits_restored(scheduler, sequence);
    if (!may_restore && sequence->saved.cells)
        log_warn(ENGINE_NOTICE "computing a saved conversation of %d tokens again: the running "
                               "answers leave no room in the context to restore it",
                 sequence->saved.cells);
    sequence->restore_by_ms = 0;
    int prepared = saver_prepare(scheduler->saver, sequence, may_restore, placement, fault);
    if (prepared < 0)
        return -1;
    TAILQ_REMOVE(&scheduler->waiting, sequence, link);
    if (prepared) {
        enqueue(scheduler, sequence);
        return 1;
    }
    sequence->slot = placement->slot;
    scheduler->running[placement->slot] = sequence;
    scheduler->running_count++;
    bool first_time = !sequence->own_tokens;
    if (first_time && sequence_start(sequence, &sequence->failure) == 0)
        enqueue_next_result(scheduler, sequence->job, sequence->order + 1);
    enum resume_kind kind = kind_of_start(cache, sequence, placement);
    if (cache_take(cache, placement, sequence->prompt_count, fault))
        return -1;
    if (!cache_rewinds_freely(cache))
        plan_checkpoints(cache, sequence, kind);
    int32_t held = cache->slots[placement->slot].run.count;
    if (first_time) {
        sequence->cached_tokens = held;
        sequence_report_start(sequence, placement->nearest);
    } else {
        sequence_report_progress(sequence, held);
    }
    /* Two requests have parted here, so a third may. */
    if (kind == RESUME_OPENS && placement->matched - held >= reuse_least_tokens(cache))
        sequence->branch_count = placement->matched;
    return 0;
}

int scheduler_admit(struct scheduler *scheduler, struct fault *fault)
{
    struct cache *cache = scheduler->cache;
    struct sequence *passed = NULL; /* the last that stays in the queue */
    int32_t followers = 0;          /* each is promised an idle slot */
    if (!saver_step(scheduler->saver))
        return 0;
    for (;;) {
        struct sequence *sequence =
            passed ? TAILQ_NEXT(passed, link) : TAILQ_FIRST(&scheduler->waiting);
        if (!sequence)
            return 0;
        if (outbox_is_full(sequence->job->outbox)) {
            passed = sequence;
            continue;
        }
        if (scheduler->running_count + followers < cache->slot_count) {
            struct slot_choice placement =
                reuse_place(cache, &sequence->run, sequence_first_output(sequence));
            if (follows_another(scheduler, sequence, placement.reused)) {
                followers++;
                passed = sequence;
                continue;
            }
            if (fits(scheduler, sequence->run.count, &placement) &&
                !waits_to_restore(scheduler, sequence, &placement)) {
                if (!saver_lets_start(scheduler->saver, sequence, &placement))
                    return 0;
                int seated = seat(scheduler, sequence, &placement, fault);
                if (seated)
                    return MIN(seated, 0);
                continue;
            }
        }
        if (!pause_stalled(scheduler))
            return 0;
    }
}
