#include "server/inference/answer.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/account.h"
#include "base/json_number.h"
#include "base/text.h"
#include "server/inference/dialect.h"
#include "server/inference/strict.h"

static int count_results(const struct inference *request)
{
    int prompts = request->conversation.messages ? 1 : (int)request->job.prompt_count;
    if (request->job.task == ENGINE_TASK_GENERATE)
        return prompts * request->job.choices;
    return request->job.task == ENGINE_TASK_RERANK ? prompts - 1 : prompts;
}

int answer_init(struct answer *answer, const struct dialect *dialect,
                const struct inference *request, struct fault *fault)
{
    int count = count_results(request);
    *answer = (struct answer){
        .dialect = dialect,
        .request = request,
        .envelope = problem_plain_envelope,
        .state = calloc(1, MAX(dialect->state_bytes, 1)),
        .created_s = time(NULL),
        .choices = account_calloc((size_t)MAX(count, 1), sizeof *answer->choices),
    };
    if (!answer->state || !answer->choices)
        return fault_no_memory(fault);
    text_random_hex(answer->id, sizeof answer->id);
    answer->choice_count = count;
    for (int i = 0; i < count; i++)
        answer->choices[i] = (struct choice){.answer = answer, .index = i};
    return 0;
}

static void free_choice(struct choice *choice)
{
    while (choice->first) {
        struct segment *segment = choice->first;
        choice->first = segment->next;
        buf_free(&segment->text);
        account_free(segment);
    }
    for (size_t i = 0; i < LOGPROB_LISTS_MAX; i++)
        buf_free(&choice->logprobs[i]);
    buf_free(&choice->vector);
    if (choice->parser)
        reply_parser_free(choice->parser);
}

void answer_free(struct answer *answer)
{
    for (int i = 0; i < answer->choice_count; i++)
        free_choice(&answer->choices[i]);
    account_free(answer->choices);
    buf_free(&answer->biases);
    free(answer->state);
}

static void hold(struct answer *answer, struct buf *buf, const void *data, size_t size_bytes)
{
    buf_add(buf, data, size_bytes);
    answer->held_bytes += size_bytes;
    answer->out_of_memory |= buf->failed;
}

static struct segment *open_segment(struct choice *choice, enum segment_kind kind, const char *name)
{
    size_t name_bytes = strlen(name) + 1;
    struct segment *segment = account_calloc(1, sizeof *segment + name_bytes);
    if (!segment)
        return NULL;
    choice->answer->held_bytes += sizeof *segment + name_bytes;
    segment->kind = kind;
    memcpy(segment->name, name, name_bytes);
    if (kind == SEGMENT_CALL) {
        segment->call_index = choice->call_count++;
        call_id_create(segment->call_id);
    }
    segment->previous = choice->last;
    segment->index = choice->last ? choice->last->index + 1 : 0;
    *(choice->last ? &choice->last->next : &choice->first) = segment;
    choice->last = segment;
    return segment;
}

static void on_part(void *owner, enum reply_part reply_part, const char *text, size_t size_bytes)
{
    static const enum segment_kind KINDS[] = {
        [REPLY_REASONING] = SEGMENT_REASONING,
        [REPLY_CONTENT] = SEGMENT_TEXT,
        [REPLY_CALL_NAME] = SEGMENT_CALL,
        [REPLY_CALL_ARGUMENTS] = SEGMENT_CALL,
    };
    struct choice *choice = owner;
    struct answer *answer = choice->answer;
    bool names = reply_part == REPLY_CALL_NAME;
    struct segment *segment = choice->last;
    bool opens = names || !segment || segment->kind != KINDS[reply_part];
    /* Before a stream says that the last call is complete, upon which a client may run it. */
    if (answer->breaks_schema ||
        (opens && strict_check_call(&answer->request->conversation, segment, answer->fault) < 0)) {
        answer->breaks_schema = true;
        return;
    }
    if (opens)
        segment = open_segment(choice, KINDS[reply_part], names ? text : "");
    if (!segment) {
        answer->out_of_memory = true;
        return;
    }
    size_t start_bytes = segment->text.size_bytes;
    if (!names)
        hold(answer, &segment->text, text, size_bytes);
    if (answer->out && !answer->out_of_memory) {
        struct part part = {choice, segment, opens, buf_text(&segment->text) + start_bytes};
        answer->dialect->part(answer, &part, answer->out);
    }
}

static void add_text(struct choice *choice, const struct engine_event *event,
                     const struct reply_rules *rules)
{
    struct answer *answer = choice->answer;
    for (size_t i = 0; answer->dialect->logprob && i < event->text.logprob_count; i++)
        answer->dialect->logprob(choice, &event->text.logprobs[i]);
    if (event->text.text_bytes == 0)
        return;
    if (!rules) {
        on_part(choice, REPLY_CONTENT, event->text.text, event->text.text_bytes);
        return;
    }
    if (!choice->parser)
        choice->parser = reply_parser_create(rules, on_part, choice);
    if (!choice->parser ||
        reply_parser_feed(choice->parser, event->text.text, event->text.text_bytes) < 0)
        answer->out_of_memory = true;
}

static void add_finish(struct choice *choice, const struct engine_event *event)
{
    struct answer *answer = choice->answer;
    const struct engine_job *job = &answer->request->job;
    if (choice->parser &&
        reply_parser_finish(choice->parser, event->finish.reason != ENGINE_FINISH_END) < 0)
        answer->out_of_memory = true;
    choice->finish = event->finish.reason;
    choice->generated_tokens = event->finish.generated_tokens;
    if (choice->finish == ENGINE_FINISH_STOP &&
        (size_t)event->finish.stop_index < job->stop_count - answer->request->profile_stop_count)
        choice->stop = job->stops[event->finish.stop_index];
    /* A prompt counts once, however many choices share it. */
    if (choice->index % job->choices == 0) {
        answer->cached_tokens += event->finish.cached_tokens;
        answer->prefilled_tokens += event->finish.prefilled_tokens;
    }
    answer->generated_tokens += event->finish.generated_tokens;
    answer->drafted_tokens += event->finish.drafted_tokens;
    answer->accepted_tokens += event->finish.accepted_tokens;
    answer->finished_count++;
    answer->breaks_schema =
        answer->breaks_schema ||
        strict_check_end(&answer->request->conversation, choice, answer->fault) < 0;
    if (answer->out && !answer->out_of_memory && !answer->breaks_schema)
        answer->dialect->finish(answer, choice, answer->out);
}

static size_t measure_logprobs(struct choice *choice)
{
    size_t size_bytes = 0;
    for (size_t i = 0; i < LOGPROB_LISTS_MAX; i++) {
        size_bytes += choice->logprobs[i].size_bytes;
        choice->answer->out_of_memory |= choice->logprobs[i].failed;
    }
    return size_bytes;
}

int answer_add(struct answer *answer, const struct engine_event *event,
               const struct reply_rules *rules, struct buf *out, struct fault *fault)
{
    if (event->index < 0 || event->index >= answer->choice_count)
        return fault_set(fault, FAULT_ENGINE, "the engine sent result %d of %d", event->index,
                         answer->choice_count);
    size_t dimensions = answer->request->dimensions;
    if (event->kind == ENGINE_EVENT_VECTOR && dimensions > event->vector.count)
        return fault_invalid(fault, "dimensions", "'dimensions' is %zu, but the model has only %zu",
                             dimensions, event->vector.count);
    struct choice *choice = &answer->choices[event->index];
    answer->out = out;
    answer->fault = fault;
    answer->held_bytes -= measure_logprobs(choice);
    if (event->kind == ENGINE_EVENT_TEXT)
        add_text(choice, event, rules);
    else if (event->kind == ENGINE_EVENT_FINISH)
        add_finish(choice, event);
    else
        hold(answer, &choice->vector, event->vector.values,
             (dimensions ? dimensions : event->vector.count) * sizeof(float));
    choice->vector_rows += event->kind == ENGINE_EVENT_VECTOR;
    answer->held_bytes += measure_logprobs(choice);
    if (answer->out_of_memory)
        return fault_no_memory(fault);
    if (answer->breaks_schema)
        return -1;
    if (answer->held_bytes > ANSWER_MAX_BYTES)
        return fault_set(fault, FAULT_INVALID, "the answer grew past %d MiB: %s",
                         ANSWER_MAX_BYTES >> 20,
                         event->kind == ENGINE_EVENT_VECTOR
                             ? "send fewer inputs at a time"
                             : "stream it, or ask for fewer tokens, choices or log-probabilities");
    return 0;
}

void answer_note_progress(struct answer *answer, const struct engine_event *event, struct buf *out)
{
    if (event->index < 0 || event->index >= answer->choice_count ||
        answer->request->job.task != ENGINE_TASK_GENERATE)
        return;
    struct choice *choice = &answer->choices[event->index];
    if (event->kind == ENGINE_EVENT_STARTED) {
        choice->prompt.tokens = event->started.prompt_tokens;
        choice->prompt.read_tokens = choice->prompt.cached_tokens = event->started.cached_tokens;
        choice->prompt.started_us = event->at_us;
    } else {
        int32_t read_tokens = choice->prompt.cached_tokens + event->progress.prefilled_tokens;
        if (read_tokens <= choice->prompt.read_tokens)
            return;
        choice->prompt.read_tokens = read_tokens;
    }
    choice->prompt.read_us = event->at_us;
    if (out && answer->request->shows_progress)
        answer->dialect->progress(choice, out);
}

cJSON *choice_text(const struct choice *choice, enum segment_kind kind)
{
    struct buf joined = {0};
    for (const struct segment *segment = choice->first; segment; segment = segment->next) {
        if (segment->kind == kind)
            buf_add(&joined, segment->text.data, segment->text.size_bytes);
    }
    choice->answer->out_of_memory |= joined.failed;
    cJSON *text = joined.size_bytes ? cJSON_CreateString(joined.data) : NULL;
    buf_free(&joined);
    return text;
}

/* The model's own text where that is sound, so that its numbers keep every digit. */
cJSON *call_arguments(const struct segment *call)
{
    const char *text = buf_text(&call->text);
    size_t tree_bytes = 0;
    struct fault fault;
    bool sound = json_check(text, call->text.size_bytes, &tree_bytes, &fault) == 0;
    char *shorter = sound ? json_hide_long_numbers(text, call->text.size_bytes) : NULL;
    cJSON *parsed = cJSON_ParseWithOpts(shorter ? shorter : text, NULL, true);
    cJSON_free(shorter);
    bool complete = cJSON_IsObject(parsed);
    if (complete && !sound)
        return parsed;
    cJSON_Delete(parsed);
    cJSON *raw = complete ? cJSON_CreateRaw(text) : NULL;
    for (char *at = raw ? raw->valuestring : NULL; at && (at = strpbrk(at, "\r\n"));)
        *at = ' ';
    return raw;
}
