#include "engine/worker/jobs/job.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistr.h>

#include "base/clock.h"
#include "engine/worker/jobs/prompts.h"
#include "engine/worker/llama/sizes.h"
#include "engine/worker/sample/defaults.h"
#include "engine/worker/sample/grammar.h"
#include "engine/worker/text/tokenizer.h"

enum {
    STOP_FACTOR = 3, /* a stop string, and the two bytes that its search keeps for each byte */
};

static void ban(struct job *job, const llama_token *tokens, size_t count, int32_t vocabulary)
{
    for (size_t i = 0; i < count; i++)
        if (tokens[i] >= 0 && tokens[i] < vocabulary)
            job->biases[job->bias_count++] = (struct engine_bias){tokens[i], -INFINITY};
}

static int take_biases(struct job *job, const struct engine_job *request, const struct vocab *vocab,
                       struct fault *fault)
{
    int32_t suppressed_count = 0;
    const llama_token *suppressed = NULL;
#ifdef HAVE_LLAMA_SUPPRESS_TOKENS
    suppressed = llama_vocab_get_suppress_tokens(vocab->llama, &suppressed_count);
#endif
    size_t most = request->bias_count + vocab->ending_count + (size_t)suppressed_count;
    job->biases = calloc(most + 1, sizeof *job->biases);
    if (!job->biases)
        return fault_no_memory(fault);
    for (size_t i = 0; i < request->bias_count; i++)
        job->biases[job->bias_count++] = request->biases[i];
    ban(job, suppressed, (size_t)suppressed_count, vocab->token_count);
    if (request->ignore_eos)
        ban(job, vocab->endings, vocab->ending_count, vocab->token_count);
    return 0;
}

static int add_text_bias(struct job *job, const struct engine_text_bias *entry,
                         const struct vocab *vocab, struct buf *tokens, struct fault *fault)
{
    struct engine_prompt text = {
        .text = entry->text, .text_bytes = strlen(entry->text), .plain = true};
    struct token_sink sink = {.tokens = tokens, .keep_max = INT64_MAX, .count_max = INT64_MAX};
    buf_truncate(tokens, 0);
    if (tokenizer_add_text(vocab, &text, &sink, fault))
        return -1;
    struct engine_bias *biases =
        tokens->failed
            ? NULL
            : realloc(job->biases, (job->bias_count + (size_t)sink.count + 1) * sizeof *biases);
    if (!biases)
        return fault_no_memory(fault);
    job->biases = biases;
    for (int64_t i = 0; i < sink.count; i++)
        biases[job->bias_count++] =
            (struct engine_bias){((const llama_token *)(void *)tokens->data)[i], entry->bias};
    return 0;
}

static int take_text_biases(struct job *job, const struct engine_job *request,
                            const struct vocab *vocab, struct fault *fault)
{
    struct buf tokens = {0};
    int result = 0;
    for (size_t i = 0; i < request->text_bias_count && !result; i++)
        result = add_text_bias(job, &request->text_biases[i], vocab, &tokens, fault);
    buf_free(&tokens);
    return result;
}

static int take_substring(struct substring *substring, const char *text, const char *param,
                          struct fault *fault)
{
    size_t size_bytes = strlen(text);
    if (size_bytes > ENGINE_STOP_MAX_BYTES || u8_check((const uint8_t *)text, size_bytes))
        return fault_invalid(fault, param, "`%s` must be UTF-8 of at most %d bytes", param,
                             ENGINE_STOP_MAX_BYTES);
    return substring_init(substring, text) ? fault_no_memory(fault) : 0;
}

static int take_grammar(struct job *job, const struct engine_job *request,
                        const struct vocab *vocab, struct fault *fault)
{
    if (!request->grammar || !*request->grammar)
        return 0;
    if (strlen(request->grammar) > ENGINE_GRAMMAR_MAX_BYTES)
        return fault_invalid(fault, "grammar", "the grammar passes the limit of %s",
                             size_format(ENGINE_GRAMMAR_MAX_BYTES).text);
    if (llama_vocab_type(vocab->llama) == LLAMA_VOCAB_TYPE_NONE)
        return fault_invalid(fault, "grammar", "the model has no vocabulary to apply a grammar to");
    job->grammar = malloc(sizeof *job->grammar);
    if (!job->grammar)
        return fault_no_memory(fault);
    if (grammar_compile_for(vocab, request->grammar, job->grammar, fault))
        return -1;
    const char *after = request->grammar_after ? request->grammar_after : "";
    return take_substring(&job->grammar_after, after, "grammar_after", fault);
}

static int take_generation(struct job *job, const struct engine_job *request,
                           const struct job_rules *rules, struct fault *fault)
{
    job->choices = MAX(request->choices, 1);
    if (request->prompt_count * (size_t)job->choices > ENGINE_CHOICES_MAX)
        return fault_invalid(fault, "n", "a request may ask for at most %d choices in all",
                             ENGINE_CHOICES_MAX);
    job->max_tokens = request->max_tokens < 0 ? INT32_MAX : request->max_tokens;
    job->top_logprobs = request->top_logprobs;
    job->scores_draw = request->scores_draw;
    job->ignore_eos = request->ignore_eos;
    job->show_control = request->show_control;
    job->last_speaker = request->last_speaker;
    job->echo = request->echo;
    job->least_indent = request->least_indent;
    job->line_limit_ms = request->line_limit_ms;
    job->sampling = request->sampling;
    sampling_fill(&job->sampling, &rules->sampling);
    if (job->sampling.repeat_penalty <= 0)
        return fault_invalid(fault, "repeat_penalty", "`repeat_penalty` must be above 0");
    if (job->sampling.dry_multiplier > 0 &&
        dry_breakers_init(&job->breakers, request, rules->vocab))
        return fault_no_memory(fault);
    job->seed = request->seed;
    if (!request->has_seed && getrandom(&job->seed, sizeof job->seed, 0) < 0)
        job->seed = (uint64_t)clock_now_us();
    for (size_t i = 0; i < request->stop_count; i++)
        if (take_substring(&job->stops[job->stop_count++], request->stops[i], "stop", fault))
            return -1;
    if (take_biases(job, request, rules->vocab, fault) ||
        take_text_biases(job, request, rules->vocab, fault) ||
        reasoning_marks_init(&job->reasoning, &request->reasoning, rules->vocab, fault))
        return -1;
    return take_grammar(job, request, rules->vocab, fault);
}

static int64_t held_bytes(const struct job *job)
{
    size_t size_bytes = sizeof *job + job->tokens.size_bytes + job->places.size_bytes +
                        (size_t)job->prompt_count * sizeof *job->prompts +
                        job->bias_count * sizeof *job->biases + job->breakers.texts.capacity_bytes;
    for (size_t i = 0; i < job->stop_count; i++)
        size_bytes += (size_t)STOP_FACTOR * job->stops[i].size_bytes;
    if (job->grammar)
        size_bytes += job->grammar->steps.capacity_bytes + job->grammar->ranges.capacity_bytes;
    return (int64_t)size_bytes;
}

int job_prepare(struct job *job, const struct engine_job *request, const struct job_rules *rules,
                struct fault *fault)
{
    job->choices = 1;
    job->lists_tokens = request->lists_tokens;
    if (request->task != ENGINE_TASK_COUNT_TOKENS && sizes_unsupported(rules->model))
        return fault_invalid(fault, "model", "%s", sizes_unsupported(rules->model));
    if (engine_job_check(request, &rules->target, fault))
        return -1;
    if (request->task == ENGINE_TASK_GENERATE && take_generation(job, request, rules, fault))
        return -1;
    if (prompts_take(job, request, rules, fault))
        return -1;
    if (request->task_end_bytes)
        job->task_end = tokenizer_next_place(&job->places, (uint32_t)request->task_end_bytes);
    job_charge(job, held_bytes(job));
    return 0;
}

void job_charge(struct job *job, int64_t size_bytes)
{
    *job->queued_bytes += size_bytes - job->charged_bytes;
    job->charged_bytes = size_bytes;
}

bool job_is_over(const struct job *job)
{
    return job->failed || outbox_is_closed(job->outbox) || *job->stopping;
}

void job_fail(struct job *job, const struct fault *fault)
{
    if (job_is_over(job))
        return;
    job->failed = true;
    struct engine_event event = {.kind = ENGINE_EVENT_FAILED, .failed = *fault};
    if (fault->kind == FAULT_TOO_LONG)
        event.prompt_tokens = (int32_t)MIN(job->token_count, INT32_MAX);
    outbox_put(job->outbox, &event);
}

void job_close(struct job *job)
{
    if (!job_is_over(job) && job->finished == job->prompt_count * job->choices)
        outbox_put(job->outbox, &(struct engine_event){.kind = ENGINE_EVENT_DONE});
    outbox_end(job->outbox);
    job_charge(job, 0);
    if (job->grammar)
        grammar_program_free(job->grammar);
    free(job->grammar);
    substring_free(&job->grammar_after);
    reasoning_marks_free(&job->reasoning);
    for (size_t i = 0; i < job->stop_count; i++)
        substring_free(&job->stops[i]);
    dry_breakers_free(&job->breakers);
    free(job->biases);
    free(job->prompts);
    prompt_media_free(&job->media);
    buf_free(&job->tokens);
    buf_free(&job->places);
    free(job);
}
