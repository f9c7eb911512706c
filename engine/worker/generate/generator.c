#include "engine/worker/generate/generator.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread_pool.h"
#include "engine/worker/generate/batch_plan.h"
#include "engine/worker/generate/idle_cells.h"
#include "engine/worker/generate/media_rows.h"
#include "engine/worker/generate/saver.h"
#include "engine/worker/generate/speculator.h"
#include "engine/worker/kv/reuse.h"
#include "engine/worker/llama/sizes.h"
#include "engine/worker/llama/time_use.h"

enum {
    TAIL_TOKENS_MAX = 32,
};

/* The rows of logits that one sequence got from a step. */
struct harvest {
    struct sequence *sequence;
    float **rows;
    int32_t row_count, drafts;
};

struct generator {
    struct llama_context *context;
    struct batch batch;
    struct cache cache;
    struct scheduler scheduler;
    struct batch_plan plan;
    struct prefill_size prefill;
    struct idle_cells idle_cells;
    struct speculator *speculator;
    struct thread_pool *pool;
    struct sampler_scratch *scratches; /* by member of the pool */
    size_t scratch_count;
    struct harvest *harvests;
    float **rows;
};

static int init_sampling(struct generator *generator, const struct serve_setup *setup,
                         int32_t vocabulary, struct fault *fault)
{
    size_t threads =
        (size_t)sizes_sampling_threads(setup->options, llama_n_threads(setup->context));
    size_t slots = (size_t)generator->cache.slot_count;
    generator->plan.outputs_max =
        sizes_outputs_max(llama_get_model(setup->context), setup->options);
    generator->plan.parts = calloc(slots, sizeof *generator->plan.parts);
    generator->harvests = calloc(slots, sizeof *generator->harvests);
    generator->rows = calloc((size_t)generator->plan.outputs_max, sizeof *generator->rows);
    generator->scratches = calloc(threads, sizeof *generator->scratches);
    generator->pool = thread_pool_create("sample", threads);
    if (!generator->plan.parts || !generator->harvests || !generator->rows ||
        !generator->scratches || !generator->pool)
        return fault_no_memory(fault);
    while (generator->scratch_count < threads)
        if (sampler_scratch_init(&generator->scratches[generator->scratch_count++], vocabulary))
            return fault_no_memory(fault);
    return 0;
}

static int init_speculation(struct generator *generator, const struct serve_setup *setup,
                            struct fault *fault)
{
    struct draft_target target = {setup, &generator->cache, generator->pool, generator->scratches};
    generator->speculator =
        speculator_create(&target, &generator->scheduler, &generator->plan, fault);
    return generator->speculator ? 0 : -1;
}

struct generator *generator_create(const struct serve_setup *setup, const struct job_rules *rules,
                                   struct fault *fault)
{
    struct generator *generator = calloc(1, sizeof *generator);
    if (!generator) {
        fault_no_memory(fault);
        return NULL;
    }
    struct llama_context *context = setup->context;
    generator->context = context;
    generator->prefill.batch_tokens = (int32_t)llama_n_batch(context);
    generator->prefill.ubatch_tokens = (int32_t)llama_n_ubatch(context);
    if (batch_init(&generator->batch, context, generator->prefill.batch_tokens, fault) ||
        cache_init(&generator->cache, context, &generator->batch, setup->sequence_tokens,
                   setup->options, fault) ||
        scheduler_init(&generator->scheduler, &generator->cache, rules, fault) ||
        saver_attach(&generator->scheduler, &generator->prefill, setup, fault) ||
        idle_cells_init(&generator->idle_cells, &generator->scheduler, setup->options->max_pause_ms,
                        fault) ||
        init_sampling(generator, setup, rules->vocab->token_count, fault) ||
        init_speculation(generator, setup, fault)) {
        generator_free(generator);
        return NULL;
    }
    generator->prefill.max_pause_ms = setup->options->max_pause_ms;
    generator->prefill.has_experts = sizes_has_experts(llama_get_model(context));
    generator->prefill.answers_apart = generator->cache.split || !generator->cache.rewinds;
    return generator;
}

void generator_free(struct generator *generator)
{
    if (!generator)
        return;
    speculator_free(generator->speculator);
    thread_pool_free(generator->pool);
    for (size_t i = 0; i < generator->scratch_count; i++)
        sampler_scratch_free(&generator->scratches[i]);
    free(generator->scratches);
    free((void *)generator->rows);
    free(generator->harvests);
    free(generator->plan.parts);
    idle_cells_free(&generator->idle_cells);
    saver_free(generator->scheduler.saver);
    scheduler_free(&generator->scheduler);
    cache_free(&generator->cache);
    batch_free(&generator->batch);
    free(generator);
}

/* Slots go in ascending order, which lets libllama compute them together. */
static void fill_batch(struct generator *generator)
{
    for (int32_t slot = 0; slot < generator->cache.slot_count; slot++) {
        const struct batch_part *part = &generator->plan.parts[slot];
        for (int32_t i = 0; part->filler && i < part->tokens; i++)
            batch_add(&generator->batch, 0,
                      token_run_position_at(&generator->cache.slots[slot].run, part->first + i),
                      slot, false);
        if (part->tokens && !part->filler)
            token_run_feed(&generator->scheduler.running[slot]->run, part->first, part->tokens,
                           part->outputs, &generator->batch, slot);
    }
}

static void advance(void *data, size_t index, size_t member)
{
    struct generator *generator = data;
    const struct harvest *harvest = &generator->harvests[index];
    if (harvest->drafts) {
        sequence_verify(harvest->sequence, harvest->rows, harvest->drafts,
                        &generator->scratches[member]);
        return;
    }
    for (int32_t i = 0; i < harvest->row_count && !harvest->sequence->failure.kind; i++)
        sequence_advance(harvest->sequence, harvest->rows[i], &generator->scratches[member]);
}

static void sample(struct generator *generator)
{
    size_t count = 0, grammars = 0;
    float **rows = generator->rows;
    int32_t end = 0;
    for (int32_t slot = 0; slot < generator->cache.slot_count; slot++) {
        const struct batch_part *part = &generator->plan.parts[slot];
        end += part->tokens;
        if (!part->outputs)
            continue;
        struct sequence *sequence = generator->scheduler.running[slot];
        generator->harvests[count++] =
            (struct harvest){sequence, rows, part->outputs, part->drafts};
        grammars += sequence->job->grammar != NULL;
        for (int32_t i = end - part->outputs; i < end; i++)
            *rows++ = llama_get_logits_ith(generator->context, i);
    }
    if (!count)
        return;
    size_t logits = (size_t)generator->plan.outputs * (size_t)generator->scratches->vocabulary;
    size_t helpers = MIN(count - 1, logits / SAMPLER_LOGITS_PER_HELPER + grammars);
    thread_pool_run(generator->pool, advance, generator, count, helpers);
}

static void note_in_cache(struct generator *generator)
{
    struct cache *cache = &generator->cache;
    for (int32_t slot = 0; slot < cache->slot_count; slot++) {
        const struct batch_part *part = &generator->plan.parts[slot];
        if (part->filler)
            cache_truncate(cache, slot, part->first);
        else if (part->tokens && !part->drafts)
            cache_extend(cache, slot, &generator->scheduler.running[slot]->run,
                         part->first + part->tokens);
        if (part->tokens && !part->filler && !part->outputs)
            sequence_report_progress(generator->scheduler.running[slot],
                                     part->first + part->tokens);
        if (part->checkpoint && part->anchor)
            cache_anchor(cache, slot);
        else if (part->checkpoint)
            cache_checkpoint(cache, slot);
    }
}

/* Some kinds of memory have limits of their own, which the count of cells does not show. Each
 * call leaves less in them, or asks less of them. False once nothing is left to try. */
static bool ease_memory(struct generator *generator)
{
    log_info("libllama found no cells for %d tokens", generator->plan.tokens);
    if (reuse_drop_idle(&generator->cache))
        return true;
    struct batch_plan *plan = &generator->plan;
    int32_t least_tokens = generator->cache.slot_count + 1;
    if (plan->prefill_tokens > 1 && plan->tokens_max > least_tokens) {
        plan->tokens_max = MAX(MIN(plan->tokens, plan->tokens_max) / 2, least_tokens);
        return true;
    }
    if (generator->scheduler.running_count < 2)
        return false;
    cache_truncate(&generator->cache, scheduler_pause_one(&generator->scheduler), 0);
    return true;
}

static enum time_use kind_of_step(const struct batch_plan *plan, int32_t drafts)
{
    if (!plan->prefill_tokens)
        return drafts ? TIME_USE_DRAFTED : TIME_USE_ANSWERS;
    if (plan->prefill_tokens <= TAIL_TOKENS_MAX)
        return TIME_USE_TAILS;
    return plan->tokens > plan->prefill_tokens ? TIME_USE_MIXED : TIME_USE_PROMPTS;
}

static enum step_result compute(struct generator *generator, struct fault *fault)
{
    generator->plan.tokens_max = generator->batch.capacity;
    for (int32_t most_drafts = INT32_MAX;; most_drafts = 0) {
        batch_plan_make(&generator->plan, &generator->scheduler, &generator->prefill);
        if (!generator->plan.tokens)
            return STEP_BLOCKED;
        time_use_begin(TIME_USE_DRAFTING);
        int32_t drafts = speculator_plan(generator->speculator, most_drafts);
        time_use_begin(kind_of_step(&generator->plan, drafts));
        fill_batch(generator);
        int64_t start_us = clock_now_us();
        if (generator->plan.whole)
            llama_set_causal_attn(generator->context, false);
        enum batch_result result = batch_run(&generator->batch, fault);
        if (generator->plan.whole)
            llama_set_causal_attn(generator->context, true);
        if (result == BATCH_DONE) {
            int64_t step_us = clock_now_us() - start_us;
            prefill_size_note_hold(&generator->prefill, generator->plan.holds_back, step_us);
            if (!drafts)
                prefill_size_note(&generator->prefill,
                                  batch_plan_step(&generator->plan, generator->cache.slot_count),
                                  step_us);
            return STEP_WORKED;
        }
        if (result == BATCH_FAILED || (!drafts && !ease_memory(generator)))
            return STEP_FAILED;
    }
}

enum step_result generator_step(struct generator *generator, struct job_list *arrived,
                                struct fault *fault)
{
    struct scheduler *scheduler = &generator->scheduler;
    for (struct job *job; (job = TAILQ_FIRST(arrived));) {
        TAILQ_REMOVE(arrived, job, link);
        scheduler_add(scheduler, job);
    }
    scheduler_reap(scheduler);
    if (!scheduler->running_count && TAILQ_EMPTY(&scheduler->waiting)) {
        time_use_report();
        bool saves = saver_rest(scheduler->saver) || idle_cells_rest(&generator->idle_cells);
        return saves ? STEP_BLOCKED : STEP_IDLE;
    }
    time_use_begin(TIME_USE_SCHEDULING);
    idle_cells_step(&generator->idle_cells);
    if (scheduler_admit(scheduler, fault))
        return STEP_FAILED;
    media_rows_prepare(scheduler, generator->prefill.ubatch_tokens);
    enum step_result result = compute(generator, fault);
    if (result == STEP_WORKED) {
        note_in_cache(generator);
        idle_cells_note_step(&generator->idle_cells);
        time_use_begin(TIME_USE_SAMPLING);
        sample(generator);
        time_use_resume(TIME_USE_DRAFTING);
        speculator_settle(generator->speculator);
        time_use_resume(TIME_USE_SCHEDULING);
    }
    return result;
}

void generator_shed(struct generator *generator)
{
    speculator_shed(generator->speculator);
    checkpoints_clear(&generator->cache.checkpoints);
}

void generator_save(struct generator *generator, bool flush, void (*announce)(void))
{
    saver_save_all(generator->scheduler.saver, flush, announce);
}
