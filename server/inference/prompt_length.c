#include "server/inference/prompt_length.h"

#include <string.h>

#include "admission/admission.h"
#include "base/clock.h"

enum {
    ADDED_TOKENS_MAX = 4,      /* BOS, EOS, a leading space, and the answer's first */
    USUAL_BYTES_PER_TOKEN = 4, /* of English prose; code and other languages have fewer */
};

enum count_outcome {
    COUNT_PENDING,
    COUNT_KNOWN,
    COUNT_NOT_TAKEN,
    COUNT_ABANDONED,
};

struct count {
    struct engine_job job;
    struct ticket *ticket;
    struct engine_stream *stream;
    int64_t tokens;
};

static enum count_outcome advance(struct count *count)
{
    enum ticket_state state = ticket_state(count->ticket);
    if (state != TICKET_GRANTED)
        return state == TICKET_DONE || state == TICKET_FAILED ? COUNT_NOT_TAKEN : COUNT_PENDING;
    struct fault ignored;
    if (!count->stream)
        count->stream = engine_stream_open(ticket_engine(count->ticket), &count->job, &ignored);
    struct engine_event event;
    enum engine_stream_status status =
        count->stream ? engine_stream_next(count->stream, &event) : ENGINE_STREAM_LOST;
    if (status != ENGINE_STREAM_EVENT)
        return status == ENGINE_STREAM_LOST ? COUNT_NOT_TAKEN : COUNT_PENDING;
    count->tokens = event.prompt_tokens;
    return event.kind == ENGINE_EVENT_ACCEPTED ? COUNT_KNOWN : COUNT_NOT_TAKEN;
}

static enum count_outcome count_text(struct exchange *exchange, const struct admission_request *ask,
                                     const struct engine_prompt *prompt, int64_t *out_tokens)
{
    struct fault ignored;
    struct count count = {
        .job = {.task = ENGINE_TASK_COUNT_TOKENS, .prompts = prompt, .prompt_count = 1},
        .ticket = ticket_open(exchange_setup(exchange)->admission, ask, &ignored)};
    enum count_outcome outcome = count.ticket ? COUNT_PENDING : COUNT_NOT_TAKEN;
    while (outcome == COUNT_PENDING) {
        struct pollfd fds[] = {{.fd = ticket_fd(count.ticket), .events = POLLIN}, {.fd = -1}};
        if (count.stream)
            engine_stream_pollfd(count.stream, &fds[1]);
        bool stays = exchange_wait(exchange, fds, COUNT_OF(fds), CLOCK_NEVER);
        outcome = stays ? advance(&count) : COUNT_ABANDONED;
    }
    engine_stream_close(count.stream);
    ticket_close(count.ticket);
    *out_tokens = count.tokens;
    return outcome;
}

static enum prompt_doubt doubt_of(const struct engine_prompt *prompt, size_t context)
{
    /* Only the model's projector knows a picture's tokens. */
    if (prompt->media_count || prompt->may_be_cut)
        return PROMPT_DOUBT_NONE;
    size_t size_bytes = prompt->text_bytes + prompt->token_count * USUAL_BYTES_PER_TOKEN +
                        (prompt->suffix ? strlen(prompt->suffix) + ADDED_TOKENS_MAX : 0);
    /* Whether empty text is an empty prompt depends on the tokens that the model adds. */
    if (!size_bytes || size_bytes / USUAL_BYTES_PER_TOKEN > context)
        return PROMPT_DOUBT_STRONG;
    return size_bytes + ADDED_TOKENS_MAX > context ? PROMPT_DOUBT_SLIGHT : PROMPT_DOUBT_NONE;
}

int32_t prompt_length_most(const struct model_spec *spec)
{
    const struct model_info *info = &spec->info;
    bool ends_as_trained = info->is_encoder && info->trained_context;
    return ends_as_trained ? MIN(spec->options.context, info->trained_context)
                           : spec->options.context;
}

int prompt_length_check(struct exchange *exchange, struct model_spec *spec,
                        const struct engine_job *job, struct prompt_overflow *out,
                        struct fault *fault)
{
    out->context = prompt_length_most(spec);
    /* A reranker's documents follow its query, and each alone is the least that its pair has. */
    size_t first = job->task == ENGINE_TASK_RERANK;
    bool may_count = true;
    for (size_t i = first; i < job->prompt_count && job->task != ENGINE_TASK_COUNT_TOKENS; i++) {
        const struct engine_prompt *prompt = &job->prompts[i];
        if (job->truncation.wanted && (prompt->text_bytes || prompt->token_count))
            continue;
        out->tokens = (int64_t)prompt->token_count;
        if (prompt->text) {
            struct admission_request ask = {.kind = REQUEST_TOKENIZE,
                                            .spec = spec,
                                            .doubt = doubt_of(prompt, (size_t)out->context)};
            if (!may_count || ask.doubt == PROMPT_DOUBT_NONE)
                continue;
            enum count_outcome outcome = count_text(exchange, &ask, prompt, &out->tokens);
            if (outcome == COUNT_ABANDONED)
                return fault_set(fault, FAULT_CANCELLED, "the client left");
            may_count = outcome == COUNT_KNOWN;
            if (!may_count)
                continue;
        }
        if (!out->tokens && !first)
            return fault_invalid(fault, engine_job_prompts_param(job), "the prompt is empty");
        if (engine_job_check_length(job, i - first, out->tokens, false, out->context, fault) < 0)
            return -1;
    }
    return 0;
}
