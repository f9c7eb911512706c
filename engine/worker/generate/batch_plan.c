#include "engine/worker/generate/batch_plan.h"

#include <string.h>

#include "base/clock.h"
#include "engine/worker/generate/media_rows.h"
#include "engine/worker/kv/reuse.h"

enum {
    GAP_MAX_SLOTS = 8,
    FILLER_SLACK_TOKENS = 256,
    /* Someone waits for an editor's completion between two keystrokes, and each of its tokens would
     * wait for a chunk of another prompt. So long prompts stand still, but not for a completion
     * that is itself long. */
    LONG_PREFILL_TOKENS = 256,
    URGENT_PROMPT_TOKENS = 4096, /* that are not cached */
    URGENT_ANSWER_TOKENS = 128,  /* llama.vim's limit */
    HELD_STEPS_MAX = 160,        /* more than one such completion takes */
    /* They also stand still for a small request, until it has this many tokens. */
    SMALL_ANSWER_TOKENS = 32,
};

static bool can_run(struct sequence *sequence)
{
    if (!sequence || sequence->failure.kind)
        return false;
    bool ready = !outbox_is_full(sequence->job->outbox) && sequence_echo(sequence);
    if (ready)
        sequence->stalled_since_ms = 0;
    else if (!sequence->stalled_since_ms)
        sequence->stalled_since_ms = clock_now_ms();
    return ready;
}

/* The next count after `held` where a checkpoint is wanted, or 0. */
static int32_t next_checkpoint(const struct cache *cache, const struct sequence *sequence,
                               int32_t held)
{
    if (cache_rewinds_freely(cache))
        return 0;
    int32_t point = resume_points_next(&sequence->resume_points, held);
    if (sequence->branch_count > held && (!point || sequence->branch_count < point))
        return sequence->branch_count;
    return point;
}

static bool is_anchor(const struct sequence *sequence, int32_t count)
{
    return count == sequence->branch_count ||
           resume_points_is_anchor(&sequence->resume_points, count);
}

static void add_part(struct batch_plan *plan, const struct cache *cache,
                     const struct sequence *sequence, int32_t most_tokens)
{
    int32_t held = cache->slots[sequence->slot].run.count;
    int32_t first_output = sequence_first_output(sequence);
    int32_t end = MIN(media_rows_reach(sequence, held), held + most_tokens);
    end = MIN(end, first_output + plan->outputs_max - plan->outputs);
    int32_t checkpoint = next_checkpoint(cache, sequence, held);
    if (checkpoint)
        end = MIN(end, checkpoint);
    struct batch_part *part = &plan->parts[sequence->slot];
    *part = (struct batch_part){.first = held,
                                .tokens = end - held,
                                .outputs = MAX(0, end - first_output),
                                .checkpoint = checkpoint && end == checkpoint,
                                .anchor = is_anchor(sequence, end)};
    plan->tokens += part->tokens;
    plan->outputs += part->outputs;
}

static int32_t left_tokens(const struct cache *cache, const struct sequence *sequence)
{
    return sequence->run.count - cache->slots[sequence->slot].run.count;
}

static bool waits_for_rows(const struct cache *cache, const struct sequence *sequence)
{
    int32_t held = cache->slots[sequence->slot].run.count;
    return media_rows_reach(sequence, held) == held;
}

/* Attention is causal or not for a whole batch, so such a span goes alone. */
static bool add_whole_span(struct batch_plan *plan, const struct scheduler *scheduler)
{
    const struct cache *cache = scheduler->cache;
    for (int32_t slot = 0; slot < cache->slot_count; slot++) {
        struct sequence *sequence = scheduler->running[slot];
        int32_t held = cache->slots[slot].run.count;
        int32_t tokens = sequence ? media_rows_whole(sequence, held) : 0;
        if (!tokens || !can_run(sequence))
            continue;
        plan->tokens = plan->prefill_tokens = tokens;
        plan->outputs = held + tokens == sequence->run.count;
        plan->parts[slot] = (struct batch_part){
            .first = held,
            .tokens = tokens,
            .outputs = plan->outputs,
            .checkpoint = next_checkpoint(cache, sequence, held) == held + tokens,
            .anchor = is_anchor(sequence, held + tokens)};
        return true;
    }
    return false;
}

static bool is_urgent(const struct sequence *sequence, const struct prefill_size *prefill)
{
    if (!sequence || sequence->stalled_since_ms || sequence->failure.kind)
        return false;
    int32_t uncached = sequence->prompt_count - sequence->cached_tokens;
    int32_t answered = sequence->run.count - sequence->prompt_count;
    if (job_is_autocomplete(sequence->job))
        return uncached <= URGENT_PROMPT_TOKENS && answered < URGENT_ANSWER_TOKENS;
    return sequence->job->max_tokens && uncached <= LONG_PREFILL_TOKENS &&
           answered < SMALL_ANSWER_TOKENS && prefill_size_may_hold(prefill);
}

static bool must_wait(const struct cache *cache, const struct sequence *sequence,
                      const struct prefill_size *prefill)
{
    return sequence && !is_urgent(sequence, prefill) &&
           left_tokens(cache, sequence) > LONG_PREFILL_TOKENS;
}

static void decide_to_hold_back(struct batch_plan *plan, const struct scheduler *scheduler,
                                const struct prefill_size *prefill)
{
    bool has_urgent = false, has_long = false;
    for (int32_t slot = 0; slot < scheduler->cache->slot_count; slot++) {
        has_urgent |= is_urgent(scheduler->running[slot], prefill);
        has_long |= must_wait(scheduler->cache, scheduler->running[slot], prefill);
    }
    plan->holds_back = has_urgent && has_long && plan->held_steps < HELD_STEPS_MAX;
    plan->held_steps = plan->holds_back ? plan->held_steps + 1 : 0;
}

/* Steps favour the oldest prompt and the shortest in turn, so that neither kind starves. */
static struct sequence *next_prompt(const struct batch_plan *plan,
                                    const struct scheduler *scheduler,
                                    const struct prefill_size *prefill)
{
    const struct cache *cache = scheduler->cache;
    struct sequence *best = NULL;
    for (int32_t slot = 0; slot < cache->slot_count; slot++) {
        struct sequence *sequence = scheduler->running[slot];
        if (!sequence || plan->parts[slot].tokens || sequence->stalled_since_ms ||
            sequence->failure.kind || waits_for_rows(cache, sequence) ||
            (plan->holds_back && must_wait(cache, sequence, prefill)))
            continue;
        if (!best || (plan->turn % 2 ? sequence->order < best->order
                                     : left_tokens(cache, sequence) < left_tokens(cache, best)))
            best = sequence;
    }
    return best;
}

static int32_t most_prompt_tokens(const struct batch_plan *plan, const struct scheduler *scheduler,
                                  const struct prefill_size *prefill)
{
    const struct sequence *first = next_prompt(plan, scheduler, prefill);
    if (!first)
        return 0;
    int32_t left = left_tokens(scheduler->cache, first);
    bool is_short = first->run.count - first->cached_tokens <= prefill->ubatch_tokens;
    return prefill_size_tokens(
        prefill, (struct prefill_step){plan->tokens, is_short ? left : 0, first->run.count - left});
}

/* Where libllama computes prompts of unequal length in separate passes, a piece of a further one
 * that only fills the step up costs a pass, in which a model reads all its experts. */
static bool costs_a_pass(const struct batch_plan *plan, const struct cache *cache,
                         const struct sequence *sequence, const struct prefill_size *prefill,
                         int32_t most_tokens)
{
    return prefill->answers_apart && prefill->has_experts &&
           most_tokens - plan->tokens < MIN(left_tokens(cache, sequence), prefill->ubatch_tokens);
}

static void add_sequences(struct batch_plan *plan, struct scheduler *scheduler,
                          const struct prefill_size *prefill)
{
    const struct cache *cache = scheduler->cache;
    memset(plan->parts, 0, (size_t)cache->slot_count * sizeof *plan->parts);
    plan->tokens = plan->outputs = 0;
    plan->whole = add_whole_span(plan, scheduler);
    if (plan->whole)
        return;
    for (int32_t slot = 0; slot < cache->slot_count; slot++) {
        struct sequence *sequence = scheduler->running[slot];
        if (can_run(sequence) && left_tokens(cache, sequence) == 1)
            add_part(plan, cache, sequence, 1);
    }
    int32_t decoding = plan->tokens;
    int32_t most_tokens =
        MIN(decoding + most_prompt_tokens(plan, scheduler, prefill), plan->tokens_max);
    /* While libllama finds cells for a later micro-batch, it drops window cells that an earlier
     * one still needs. So under a window, no prompt's tokens may spread over two: a step is one
     * micro-batch, and has one prompt where libllama would cut several to equal lengths. */
    if (cache->window_tokens)
        most_tokens = MIN(most_tokens, MAX(prefill->ubatch_tokens, decoding + 1));
    bool one_prompt = cache->window_tokens && (cache->split || !cache->rewinds);
    while (plan->tokens < most_tokens && plan->outputs < plan->outputs_max) {
        const struct sequence *sequence = next_prompt(plan, scheduler, prefill);
        if (!sequence ||
            (plan->tokens > decoding && costs_a_pass(plan, cache, sequence, prefill, most_tokens)))
            break;
        add_part(plan, cache, sequence, most_tokens - plan->tokens);
        if (one_prompt)
            break;
    }
    plan->prefill_tokens = plan->tokens - decoding;
}

static bool takes_filler(const struct cache *cache, int32_t slot, int32_t longest)
{
    const struct token_run *run = &cache->slots[slot].run;
    int32_t held = run->count;
    if (cache->slots[slot].reserved_cells || token_run_edge(run, held) != held)
        return false;
    /* Attention runs over the longest slot of a batch. */
    return !held || (cache->rewinds && held < cache->slot_tokens &&
                     held <= 2 * longest + FILLER_SLACK_TOKENS);
}

/* With split KV, libllama reads all the weights once for each run of consecutive slots. A wasted
 * token in each slot of a gap is far cheaper. */
static void fill_gaps(struct batch_plan *plan, const struct cache *cache, int32_t batch_tokens)
{
    int32_t longest = 0;
    for (int32_t slot = 0; slot < cache->slot_count; slot++)
        if (plan->parts[slot].tokens)
            longest = MAX(longest, cache->slots[slot].run.count);
    int32_t gap = -1; /* where the gap being crossed began, if it can be filled */
    for (int32_t slot = 0; slot < cache->slot_count; slot++) {
        if (!plan->parts[slot].tokens) {
            if (slot - gap >= GAP_MAX_SLOTS || !takes_filler(cache, slot, longest))
                gap = -1;
            continue;
        }
        for (; gap >= 0 && gap < slot && plan->tokens < batch_tokens; gap++) {
            plan->parts[gap] = (struct batch_part){
                .first = cache->slots[gap].run.count, .tokens = 1, .filler = true};
            plan->tokens++;
        }
        gap = slot + 1;
    }
}

struct prefill_step batch_plan_step(const struct batch_plan *plan, int32_t slot_count)
{
    int64_t depths = 0;
    for (int32_t slot = 0; slot < slot_count; slot++)
        if (plan->parts[slot].tokens > 1)
            depths += (int64_t)plan->parts[slot].first * plan->parts[slot].tokens;
    return (struct prefill_step){plan->tokens - plan->prefill_tokens, plan->prefill_tokens,
                                 (int32_t)(depths / MAX(plan->prefill_tokens, 1))};
}

void batch_plan_make(struct batch_plan *plan, struct scheduler *scheduler,
                     const struct prefill_size *prefill)
{
    plan->turn++;
    decide_to_hold_back(plan, scheduler, prefill);
    add_sequences(plan, scheduler, prefill);
    while (!reuse_free_cells(scheduler->cache, plan->tokens)) {
        scheduler_pause_one(scheduler);
        plan->holds_back = false; /* the urgent one may be the one that was paused */
        add_sequences(plan, scheduler, prefill);
    }
    if (scheduler->cache->split)
        fill_gaps(plan, scheduler->cache, prefill->batch_tokens);
}
