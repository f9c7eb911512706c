#include "engine/worker/generate/sequence.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "engine/worker/sample/logits.h"
#include "engine/worker/text/tokenizer.h"

enum {
    ECHO_EVENT_TOKENS = 256
};

/* A distribution at one position: the model's own, or for `scores_draw` that of the draw. */
struct scores {
    const float *logits;
    float log_mass;
    struct engine_candidate top[ENGINE_TOP_LOGPROBS_MAX];
    struct engine_logprob logprob;
};

struct sequence *sequence_create(struct job *job, int32_t index, const struct job_rules *rules)
{
    struct sequence *sequence = malloc(sizeof *sequence);
    if (!sequence)
        return NULL;
    int32_t count = job->prompts[index / job->choices].run.count;
    *sequence = (struct sequence){
        .job = job,
        .vocab = rules->vocab,
        .index = index,
        .run = job->prompts[index / job->choices].run,
        .prompt_count = count,
        .end_count = count + MIN(job->max_tokens, rules->sequence_tokens - count),
        .echoed = job->echo ? 0 : count,
        .slot = -1,
    };
    sequence->room_count =
        MIN(sequence->end_count + ENGINE_ROLLBACK_TOKENS, rules->sequence_tokens);
    return sequence;
}

int sequence_start(struct sequence *sequence, struct fault *fault)
{
    sequence->own_tokens = malloc((size_t)sequence->room_count * sizeof *sequence->run.tokens);
    if (!sequence->own_tokens)
        return fault_no_memory(fault);
    sequence->run.tokens = memcpy(sequence->own_tokens, sequence->run.tokens,
                                  (size_t)sequence->run.count * sizeof *sequence->run.tokens);
    sequence->started_us = clock_kernel_us();
    const struct job *job = sequence->job;
    grammar_init(&sequence->constraint, job->grammar, &job->grammar_after, job->queued_bytes);
    return 0;
}

void sequence_free(struct sequence *sequence)
{
    grammar_free(&sequence->constraint);
    buf_free(&sequence->filter.text);
    free(sequence->own_tokens);
    free(sequence);
}

void sequence_report_start(const struct sequence *sequence, struct engine_nearest nearest)
{
    const struct job *job = sequence->job;
    struct engine_event event = {
        .kind = ENGINE_EVENT_STARTED,
        .index = sequence->index,
        .at_us = sequence->started_us,
        .started = {sequence->prompt_count, sequence->cached_tokens, nearest, 0},
    };
    if (!sequence->index)
        event.started.shared_bytes = tokenizer_offset_bytes(sequence->vocab, sequence->run.tokens,
                                                            &job->places, nearest.shared_tokens);
    outbox_send(job->outbox, &event);
}

void sequence_report_progress(const struct sequence *sequence, int32_t held)
{
    enum engine_activity work =
        sequence->prefilled ? ENGINE_ACTIVITY_ANSWERS : ENGINE_ACTIVITY_READS;
    int32_t read = sequence->prefilled ? sequence->prompt_count : held;
    struct engine_event event = {
        .kind = ENGINE_EVENT_PROGRESS,
        .index = sequence->index,
        .at_us = clock_kernel_us(),
        .progress = {sequence->slot < 0 ? ENGINE_ACTIVITY_WAITS : work,
                     MAX(read - sequence->cached_tokens, 0)},
    };
    outbox_put(sequence->job->outbox, &event);
}

static void send_text(struct sequence *sequence, const struct engine_logprob *logprob)
{
    struct stop_filter *filter = &sequence->filter;
    if (filter->text.failed) {
        fault_no_memory(&sequence->failure);
        return;
    }
    size_t size_bytes = stop_filter_ready_bytes(filter);
    if (!size_bytes && (!logprob || (filter->stopped && !filter->limited)))
        return;
    struct engine_event event = {
        .kind = ENGINE_EVENT_TEXT,
        .index = sequence->index,
        .text = {buf_text(&filter->text), size_bytes, logprob, logprob != NULL,
                 sequence->run.count - sequence->prompt_count},
    };
    outbox_put(sequence->job->outbox, &event);
    buf_consume(&filter->text, size_bytes);
}

static void finish(struct sequence *sequence, enum engine_finish reason)
{
    reasoning_end(&sequence->reasoning, &sequence->filter);
    stop_filter_end(&sequence->filter);
    send_text(sequence, NULL);
    if (sequence->failure.kind)
        return;
    struct engine_event event = {
        .kind = ENGINE_EVENT_FINISH,
        .index = sequence->index,
        .at_us = clock_kernel_us(),
        .finish = {
            .reason =
                sequence->filter.stopped && !sequence->filter.limited ? ENGINE_FINISH_STOP : reason,
            .stop_index = sequence->filter.stop_index,
            .cached_tokens = sequence->cached_tokens,
            .prefilled_tokens = sequence->prompt_count - sequence->cached_tokens,
            .generated_tokens = sequence->run.count - sequence->prompt_count,
            .drafted_tokens = sequence->drafted_tokens,
            .accepted_tokens = sequence->accepted_tokens,
        }};
    outbox_put(sequence->job->outbox, &event);
    sequence->finished = true;
}

static void score(struct scores *scores, const struct sequence *sequence, const float *logits)
{
    llama_token_data top[ENGINE_TOP_LOGPROBS_MAX];
    size_t wanted = (size_t)sequence->job->top_logprobs;
    int32_t vocabulary = sequence->vocab->token_count;
    size_t count = logits_top(logits, vocabulary, MAX(wanted, 1), top);
    logits_sort(top, count);
    float largest = count ? top[0].logit : 0;
    scores->logits = logits;
    scores->log_mass = largest + (float)log(logits_mass(logits, vocabulary, largest));
    scores->logprob = (struct engine_logprob){.top = scores->top, .top_count = MIN(count, wanted)};
    for (size_t i = 0; i < scores->logprob.top_count; i++) {
        struct token_piece piece = vocab_piece(sequence->vocab, top[i].id, true);
        scores->top[i] = (struct engine_candidate){piece.bytes, piece.size_bytes,
                                                   top[i].logit - scores->log_mass, top[i].id};
    }
}

/* `scores` is NULL where none are wanted. */
static void send_token(struct sequence *sequence, llama_token token, struct token_piece piece,
                       struct scores *scores)
{
    reasoning_add(&sequence->reasoning, &sequence->filter, piece);
    if (scores)
        scores->logprob.chosen = (struct engine_candidate){
            piece.bytes, piece.size_bytes,
            scores->logits ? scores->logits[token] - scores->log_mass : NAN, token};
    send_text(sequence, scores ? &scores->logprob : NULL);
}

/* The next piece of the prompt, without what tokenizing added to the caller's text. */
static struct token_piece next_echo(struct sequence *sequence)
{
    const struct job_prompt *prompt =
        &sequence->job->prompts[sequence->index / sequence->job->choices];
    const struct vocab *vocab = sequence->vocab;
    int32_t at = sequence->echoed++;
    if (!at && prompt->opened)
        return (struct token_piece){"", 0};
    struct token_piece piece = vocab_piece(vocab, sequence->run.tokens[at], true);
    if (prompt->from_text && vocab->adds_space && piece.size_bytes && piece.bytes[0] == ' ' &&
        (!at || vocab_is_control(vocab, sequence->run.tokens[at - 1])))
        return (struct token_piece){piece.bytes + 1, piece.size_bytes - 1};
    return piece;
}

bool sequence_echo(struct sequence *sequence)
{
    const struct job *job = sequence->job;
    if (job->top_logprobs >= 0) {
        if (!sequence->echoed)
            send_token(sequence, sequence->run.tokens[0], next_echo(sequence), &(struct scores){0});
        return true;
    }
    while (sequence->echoed < sequence->prompt_count && !outbox_is_full(job->outbox)) {
        for (int i = 0; i < ECHO_EVENT_TOKENS && sequence->echoed < sequence->prompt_count; i++) {
            struct token_piece piece = next_echo(sequence);
            stop_filter_add(&sequence->filter, piece.bytes, piece.size_bytes);
        }
        send_text(sequence, NULL);
    }
    return sequence->echoed == sequence->prompt_count;
}

int32_t sequence_first_output(const struct sequence *sequence)
{
    if (sequence->job->top_logprobs >= 0 && sequence->echoed < sequence->prompt_count)
        return MAX(sequence->echoed - 1, 0);
    return sequence->run.count - 1;
}

/* Applies the job's bias and penalties for the token at `index`, and returns its draw's key. */
static uint64_t prepare_draw(const struct sequence *sequence, int32_t index, float *logits,
                             struct sampler_scratch *scratch)
{
    const struct job *job = sequence->job;
    sampler_bias(logits, job->biases, job->bias_count);
    int32_t start = token_run_text_start(&sequence->run);
    sampler_penalize(logits, &job->sampling, &job->breakers, sequence->run.tokens + start,
                     index - start, scratch);
    uint64_t key =
        sampler_key(sampler_key(job->seed, 0), (uint64_t)(sequence->index % job->choices));
    return sampler_key(key, (uint64_t)(index - sequence->prompt_count));
}

static int choose(struct sequence *sequence, float *logits, struct sampler_scratch *scratch,
                  llama_token *out)
{
    *out = reasoning_due(&sequence->reasoning, &sequence->filter);
    int forced = *out == LLAMA_TOKEN_NULL ? 0
                                          : grammar_offer(&sequence->constraint, sequence->vocab,
                                                          *out, scratch, &sequence->failure);
    reasoning_count(&sequence->reasoning, forced > 0);
    if (forced > 0)
        sampler_take(scratch, *out);
    if (forced)
        return MIN(forced, 0);
    uint64_t key = prepare_draw(sequence, sequence->run.count, logits, scratch);
    return grammar_draw(&sequence->constraint, sequence->vocab, logits, &sequence->job->sampling,
                        key, scratch, out, &sequence->failure);
}

static void write_guess(void *owner, int32_t index, float *logits, struct sampler_scratch *scratch)
{
    struct sequence *sequence = owner;
    uint64_t key = prepare_draw(sequence, index, logits, scratch);
    llama_token token = sampler_draw(logits, &sequence->job->sampling, key, scratch);
    sequence->own_tokens[index] = token == LLAMA_TOKEN_NULL ? 0 : token;
}

struct draft_sequence sequence_for_drafts(struct sequence *sequence)
{
    return (struct draft_sequence){&sequence->run, sequence->prompt_count, sequence->order,
                                   write_guess, sequence};
}

static void generate(struct sequence *sequence, float *logits, struct scores *scores,
                     struct sampler_scratch *scratch)
{
    const struct job *job = sequence->job;
    if (scores)
        logits = memcpy(scratch->row, logits, (size_t)scratch->vocabulary * sizeof *logits);
    llama_token token = LLAMA_TOKEN_NULL;
    if (choose(sequence, logits, scratch, &token))
        return;
    if (token == LLAMA_TOKEN_NULL) {
        if (job->grammar && job->ignore_eos)
            finish(sequence, ENGINE_FINISH_END);
        else if (job->grammar || job->bias_count)
            fault_invalid(&sequence->failure, job->grammar ? "grammar" : "logit_bias",
                          "no token is allowed at this point of the answer");
        else
            fault_set(&sequence->failure, FAULT_ENGINE, "the model's logits are not numbers");
        return;
    }
    sequence->own_tokens[sequence->run.count++] = token;
    if (llama_vocab_is_eog(sequence->vocab->llama, token)) {
        finish(sequence, ENGINE_FINISH_END);
        return;
    }
    if (scores && job->scores_draw) {
        sampler_drawn_row(scratch, scratch->row);
        score(scores, sequence, scratch->row);
    }
    send_token(sequence, token, vocab_piece(sequence->vocab, token, job->show_control),
               !scores && job->lists_tokens ? &(struct scores){0} : scores);
    if (sequence->filter.stopped || sequence->run.count == sequence->end_count)
        finish(sequence, ENGINE_FINISH_LENGTH);
}

void sequence_advance(struct sequence *sequence, float *logits, struct sampler_scratch *scratch)
{
    const struct job *job = sequence->job;
    struct scores storage, *scores = job->top_logprobs >= 0 ? &storage : NULL;
    if (scores)
        score(scores, sequence, logits);
    if (sequence->echoed < sequence->prompt_count) {
        llama_token token = sequence->run.tokens[sequence->echoed];
        send_token(sequence, token, next_echo(sequence), scores);
        return;
    }
    if (!sequence->prefilled) {
        sequence->prefilled = true;
        sequence_report_progress(sequence, sequence->prompt_count);
        stop_filter_end(&sequence->filter);
        sequence->filter.stops = job->stops;
        sequence->filter.stop_count = job->stop_count;
        sequence->filter.lines = (struct line_limit){
            .least_indent = job->least_indent,
            .deadline_ms = job->line_limit_ms ? clock_now_ms() + job->line_limit_ms : 0};
        reasoning_start(&sequence->reasoning, &job->reasoning);
    }
    if (sequence->run.count == sequence->end_count)
        finish(sequence, ENGINE_FINISH_LENGTH);
    else
        generate(sequence, logits, scores, scratch);
}

void sequence_verify(struct sequence *sequence, float *const *rows, int32_t drafts,
                     struct sampler_scratch *scratch)
{
    sequence->drafted_tokens += drafts;
    for (int32_t i = 0; i < drafts; i++) {
        llama_token guess = sequence->run.tokens[sequence->run.count];
        sequence_advance(sequence, rows[i], scratch);
        if (sequence->finished || sequence->failure.kind ||
            sequence->run.tokens[sequence->run.count - 1] != guess)
            return;
        sequence->accepted_tokens++;
    }
    sequence_advance(sequence, rows[drafts], scratch);
}
