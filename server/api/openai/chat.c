/* The answers of POST /v1/chat/completions. */
#include "server/api/openai/logprobs.h"
#include "server/api/openai/openai.h"

static const struct openai_names NAMES = {"chatcmpl-", "chat.completion", "chat.completion.chunk"};

/* Only a call's first delta has its id and name: clients join whatever is repeated. */
static void describe_call(cJSON *call, const struct segment *segment, bool named,
                          const char *arguments)
{
    if (named) {
        json_add_text(call, "id", segment->call_id);
        json_add_text(call, "type", "function");
    }
    cJSON *function = cJSON_AddObjectToObject(call, "function");
    if (named)
        json_add_text(function, "name", segment->name);
    json_add_text(function, "arguments", arguments);
}

static void describe(const struct choice *choice, cJSON *entry)
{
    cJSON *message = cJSON_AddObjectToObject(entry, "message");
    json_add_text(message, "role", "assistant");
    if (!json_attach(message, "content", choice_text(choice, SEGMENT_TEXT)))
        json_add_text(message, "content", choice->call_count > 0 ? NULL : "");
    cJSON_AddNullToObject(message, "refusal");
    json_attach(message, "reasoning_content", choice_text(choice, SEGMENT_REASONING));
    cJSON *calls = choice->call_count > 0 ? cJSON_AddArrayToObject(message, "tool_calls") : NULL;
    for (const struct segment *segment = choice->first; segment; segment = segment->next) {
        if (segment->kind == SEGMENT_CALL)
            describe_call(json_append_object(calls), segment, true, buf_text(&segment->text));
    }
    json_attach(entry, "logprobs", logprobs_chat_json(choice));
}

static cJSON *whole(const struct answer *answer)
{
    return openai_whole(answer, &NAMES, describe);
}

static void send_delta(struct choice *choice, cJSON *delta, bool finishes, struct buf *out)
{
    cJSON *entry = cJSON_CreateObject();
    json_attach(entry, "delta", delta);
    if (choice->logprobs[0].size_bytes > 0)
        json_attach(entry, "logprobs", logprobs_chat_json(choice));
    openai_send_chunk(choice, &NAMES, entry, finishes, out);
}

void openai_chat_open(struct answer *answer, const char *content, struct buf *out)
{
    for (int i = 0; i < answer->choice_count; i++) {
        cJSON *delta = cJSON_CreateObject();
        json_add_text(delta, "role", "assistant");
        json_add_text(delta, "content", content);
        send_delta(&answer->choices[i], delta, false, out);
    }
}

static void send_begin(struct answer *answer, struct buf *out)
{
    openai_chat_open(answer, "", out);
}

void openai_chat_part(struct answer *answer, const struct part *part, struct buf *out)
{
    (void)answer;
    const struct segment *segment = part->segment;
    cJSON *delta = cJSON_CreateObject();
    if (segment->kind == SEGMENT_CALL) {
        cJSON *call = json_append_object(cJSON_AddArrayToObject(delta, "tool_calls"));
        json_add_int(call, "index", segment->call_index);
        describe_call(call, segment, part->opens, part->text);
    } else {
        json_add_text(delta, segment->kind == SEGMENT_TEXT ? "content" : "reasoning_content",
                      part->text);
    }
    send_delta(part->choice, delta, false, out);
}

void openai_chat_finish(struct answer *answer, struct choice *choice, struct buf *out)
{
    (void)answer;
    send_delta(choice, cJSON_CreateObject(), true, out);
}

void openai_chat_progress(struct choice *choice, struct buf *out)
{
    openai_send_progress(choice, &NAMES, out);
}

void openai_chat_end(struct answer *answer, struct buf *out)
{
    openai_end(answer, &NAMES, out);
}

const struct dialect OPENAI_CHAT = {
    .parse = openai_chat_parse,
    .whole = whole,
    .logprob = logprobs_add_chat,
    .begin = send_begin,
    .progress = openai_chat_progress,
    .part = openai_chat_part,
    .finish = openai_chat_finish,
    .heartbeat = openai_heartbeat,
    .end = openai_chat_end,
    .fail = openai_fail,
};
