/* The events of POST /v1/responses. */
#include "server/api/responses/responses.h"

#include "server/api/responses/tools.h"
#include "server/http/exchange.h"

struct stream {
    int64_t sequence_number;
    struct item open; /* its segment is NULL while there is none */
};

static const struct {
    const char *delta, *done, *member;
} EVENTS[] = {
    [ITEM_REASONING] = {"response.reasoning_text.delta", "response.reasoning_text.done", "text"},
    [ITEM_MESSAGE] = {"response.output_text.delta", "response.output_text.done", "text"},
    [ITEM_FUNCTION_CALL] = {"response.function_call_arguments.delta",
                            "response.function_call_arguments.done", "arguments"},
    [ITEM_CUSTOM_CALL] = {"response.custom_tool_call_input.delta",
                          "response.custom_tool_call_input.done", "input"},
};

/* Takes over `value`, the event's member `name`. */
static cJSON *create_event(struct stream *stream, const char *type, const char *name, cJSON *value)
{
    cJSON *event = cJSON_CreateObject();
    json_add_text(event, "type", type);
    json_add_int(event, "sequence_number", stream->sequence_number++);
    json_attach(event, name, value);
    return event;
}

static void send_response(struct answer *answer, const char *type, enum item_status status,
                          const struct problem *problem, struct buf *out)
{
    cJSON *response = responses_describe(answer, status, problem);
    event_write(out, type, create_event(answer->state, type, "response", response));
}

static void send_item(struct stream *stream, const char *type, enum item_status status,
                      struct buf *out)
{
    const struct item *item = &stream->open;
    cJSON *event = create_event(stream, type, "item", responses_describe_item(item, status));
    json_add_int(event, "output_index", item->segment->index);
    event_write(out, type, event);
}

/* An event about what is inside the open item. */
static void send_content(struct stream *stream, const char *type, const char *name, cJSON *value,
                         struct buf *out)
{
    const struct item *item = &stream->open;
    bool is_text = cJSON_IsString(value);
    cJSON *event = create_event(stream, type, name, value);
    json_add_text(event, "item_id", item->id);
    json_add_int(event, "output_index", item->segment->index);
    if (item->segment->kind != SEGMENT_CALL)
        json_add_int(event, "content_index", 0);
    if (item->type == ITEM_FUNCTION_CALL && type == EVENTS[item->type].done)
        json_add_text(event, "name", item->tool ? item->tool->name : item->segment->name);
    if (item->type == ITEM_MESSAGE && is_text)
        cJSON_AddArrayToObject(event, "logprobs");
    event_write(out, type, event);
}

static void close_item(struct stream *stream, enum item_status status, struct buf *out)
{
    const struct item *item = &stream->open;
    if (!item->segment)
        return;
    /* A custom tool's text is known only once the arguments around it are whole. */
    if (item->type == ITEM_CUSTOM_CALL)
        send_content(stream, EVENTS[item->type].delta, "delta", responses_item_text(item), out);
    send_content(stream, EVENTS[item->type].done, EVENTS[item->type].member,
                 responses_item_text(item), out);
    if (item->segment->kind != SEGMENT_CALL)
        send_content(stream, "response.content_part.done", "part",
                     responses_describe_part(item, buf_text(&item->segment->text)), out);
    send_item(stream, "response.output_item.done", status, out);
    stream->open.segment = NULL;
}

static void send_part(struct answer *answer, const struct part *part, struct buf *out)
{
    struct stream *stream = answer->state;
    const struct item *item = &stream->open;
    if (part->opens) {
        close_item(stream, STATUS_COMPLETED, out);
        stream->open = responses_item(answer, part->segment);
        send_item(stream, "response.output_item.added", STATUS_IN_PROGRESS, out);
        if (part->segment->kind != SEGMENT_CALL)
            send_content(stream, "response.content_part.added", "part",
                         responses_describe_part(item, ""), out);
    }
    if (part->text[0] && item->type != ITEM_CUSTOM_CALL)
        send_content(stream, EVENTS[item->type].delta, "delta", cJSON_CreateString(part->text),
                     out);
}

static void send_heartbeat(struct answer *answer, struct buf *out)
{
    send_response(answer, "response.in_progress", STATUS_IN_PROGRESS, NULL, out);
}

static void send_begin(struct answer *answer, struct buf *out)
{
    send_response(answer, "response.created", STATUS_IN_PROGRESS, NULL, out);
    send_heartbeat(answer, out);
}

static void send_finish(struct answer *answer, struct choice *choice, struct buf *out)
{
    (void)choice;
    close_item(answer->state, responses_final_status(answer), out);
}

static void send_end(struct answer *answer, struct buf *out)
{
    enum item_status status = responses_final_status(answer);
    send_response(answer, status == STATUS_COMPLETED ? "response.completed" : "response.incomplete",
                  status, NULL, out);
}

/* The open item gets no "done" event, because Codex would run half a call. */
static void send_failure(struct answer *answer, const struct problem *problem, struct buf *out)
{
    send_response(answer, "response.failed", STATUS_FAILED, problem, out);
}

static void send_relayed_failure(cJSON *body, struct buf *out)
{
    json_add_text(body, "object", "response");
    json_add_text(body, "status", "failed");
    cJSON_AddArrayToObject(body, "output");
    cJSON *event = cJSON_CreateObject();
    json_add_text(event, "type", "response.failed");
    json_attach(event, "response", body);
    event_write(out, "response.failed", event);
}

static cJSON *whole(const struct answer *answer)
{
    return responses_describe(answer, responses_final_status(answer), NULL);
}

const struct dialect RESPONSES = {
    .parse = responses_parse,
    .state_bytes = sizeof(struct stream),
    .whole = whole,
    .begin = send_begin,
    .part = send_part,
    .finish = send_finish,
    .heartbeat = send_heartbeat,
    .end = send_end,
    .fail = send_failure,
    .fail_relayed = send_relayed_failure,
    .streams_overflow = true,
};
