/* The answers of POST /v1/messages and /v1/messages/count_tokens. */
#include "server/api/anthropic/messages.h"

#include "server/http/exchange.h"

static const struct {
    const char *block, *delta, *member;
} NAMES[] = {
    [SEGMENT_REASONING] = {"thinking", "thinking_delta", "thinking"},
    [SEGMENT_TEXT] = {"text", "text_delta", "text"},
    [SEGMENT_CALL] = {"tool_use", "input_json_delta", "partial_json"},
};

static void parse(const struct fields *body, struct inference *request)
{
    messages_read_conversation(body, request);
    request->stream = field_bool(body, "stream", false);
    inference_read_max_tokens(request, body, "max_tokens");
    inference_read_stops(request, body, "stop_sequences");
    inference_read_sampling(request, body);
}

static cJSON *create_typed(const char *type)
{
    cJSON *object = cJSON_CreateObject();
    json_add_text(object, "type", type);
    return object;
}

static cJSON *call_input(const struct segment *call)
{
    cJSON *input = call_arguments(call);
    return input ? input : cJSON_CreateObject();
}

/* A block that is not `filled` is how it opens in a stream. */
static cJSON *describe_block(const struct answer *answer, const struct segment *segment,
                             bool filled)
{
    cJSON *block = create_typed(NAMES[segment->kind].block);
    if (segment->kind == SEGMENT_CALL) {
        json_add_text(block, "id", segment->call_id);
        json_add_text(block, "name", segment->name);
        json_attach(block, "input", filled ? call_input(segment) : cJSON_CreateObject());
        return block;
    }
    json_add_text(block, NAMES[segment->kind].member, filled ? buf_text(&segment->text) : "");
    /* Clients drop a thinking block that has no signature. Nothing checks it here. */
    if (segment->kind == SEGMENT_REASONING)
        json_add_text(block, "signature", filled ? answer->id : "");
    return block;
}

static const char *stop_reason(const struct choice *choice)
{
    const struct answer *answer = choice->answer;
    int32_t max_tokens = answer->request->job.max_tokens;
    if (choice->finish == ENGINE_FINISH_LENGTH)
        return max_tokens >= 0 && answer->generated_tokens >= max_tokens
                   ? "max_tokens"
                   : "model_context_window_exceeded";
    if (choice->stop)
        return "stop_sequence";
    return choice->call_count > 0 ? "tool_use" : "end_turn";
}

static void add_stop(cJSON *object, const struct answer *answer)
{
    bool finished = answer->finished_count > 0;
    json_add_text(object, "stop_reason", finished ? stop_reason(answer->choices) : NULL);
    json_add_text(object, "stop_sequence", answer->choices->stop);
}

/* The three input counts add up to the prompt. */
static void add_usage(cJSON *object, const struct answer *answer)
{
    cJSON *usage = cJSON_AddObjectToObject(object, "usage");
    json_add_int(usage, "input_tokens", answer->prompt_tokens - answer->cached_tokens);
    json_add_int(usage, "cache_read_input_tokens", answer->cached_tokens);
    json_add_int(usage, "cache_creation_input_tokens", 0);
    json_add_int(usage, "output_tokens", answer->generated_tokens);
}

static cJSON *describe_message(const struct answer *answer)
{
    char id[64];
    (void)snprintf(id, sizeof id, "msg_%s", answer->id);
    cJSON *message = create_typed("message");
    json_add_text(message, "id", id);
    json_add_text(message, "role", "assistant");
    json_add_text(message, "model", answer->request->model);
    cJSON *content = cJSON_AddArrayToObject(message, "content");
    for (const struct segment *segment = answer->choices->first; segment; segment = segment->next)
        json_attach(content, NULL, describe_block(answer, segment, true));
    add_stop(message, answer);
    add_usage(message, answer);
    return message;
}

static void send_begin(struct answer *answer, struct buf *out)
{
    cJSON *event = create_typed("message_start");
    json_attach(event, "message", describe_message(answer));
    event_write(out, "message_start", event);
}

/* Takes over `value`, the event's member `name`; both may be NULL. */
static void send_block_event(const char *type, const struct segment *segment, const char *name,
                             cJSON *value, struct buf *out)
{
    cJSON *event = create_typed(type);
    json_add_int(event, "index", segment->index);
    if (name)
        json_attach(event, name, value);
    event_write(out, type, event);
}

static void send_delta(const struct segment *segment, const char *type, const char *name,
                       const char *text, struct buf *out)
{
    cJSON *delta = create_typed(type);
    json_add_text(delta, name, text);
    send_block_event("content_block_delta", segment, "delta", delta, out);
}

static void close_block(const struct answer *answer, const struct segment *segment, struct buf *out)
{
    if (!segment)
        return;
    if (segment->kind == SEGMENT_REASONING)
        send_delta(segment, "signature_delta", "signature", answer->id, out);
    send_block_event("content_block_stop", segment, NULL, NULL, out);
}

static void send_part(struct answer *answer, const struct part *part, struct buf *out)
{
    const struct segment *segment = part->segment;
    if (part->opens) {
        close_block(answer, segment->previous, out);
        send_block_event("content_block_start", segment, "content_block",
                         describe_block(answer, segment, false), out);
    }
    if (part->text[0])
        send_delta(segment, NAMES[segment->kind].delta, NAMES[segment->kind].member, part->text,
                   out);
}

static void send_finish(struct answer *answer, struct choice *choice, struct buf *out)
{
    close_block(answer, choice->last, out);
    cJSON *event = create_typed("message_delta");
    add_stop(cJSON_AddObjectToObject(event, "delta"), answer);
    add_usage(event, answer);
    event_write(out, "message_delta", event);
}

static void send_ping(struct answer *answer, struct buf *out)
{
    (void)answer;
    event_write(out, "ping", create_typed("ping"));
}

static void send_end(struct answer *answer, struct buf *out)
{
    (void)answer;
    event_write(out, "message_stop", create_typed("message_stop"));
}

static void send_failure(struct answer *answer, const struct problem *problem, struct buf *out)
{
    (void)answer;
    event_write(out, "error", messages_envelope(problem));
}

const struct dialect MESSAGES = {
    .parse = parse,
    .whole = describe_message,
    .begin = send_begin,
    .part = send_part,
    .finish = send_finish,
    .heartbeat = send_ping,
    .end = send_end,
    .fail = send_failure,
};

static void parse_count(const struct fields *body, struct inference *request)
{
    messages_read_conversation(body, request);
    request->job.task = ENGINE_TASK_COUNT_TOKENS;
}

static cJSON *describe_count(const struct answer *answer)
{
    cJSON *body = cJSON_CreateObject();
    json_add_int(body, "input_tokens", answer->prompt_tokens);
    return body;
}

const struct dialect MESSAGES_COUNT_TOKENS = {.parse = parse_count, .whole = describe_count};
