/* The answers of POST /api/chat and /api/generate. A stream is a line of JSON for each part. */
#include <math.h>
#include <time.h>

#include "server/api/ollama/ollama.h"
#include "server/api/openai/logprobs.h"

void ollama_add_time(cJSON *object, const char *name, int64_t unix_ms)
{
    char text[48] = "";
    struct tm parts = {0};
    gmtime_r(&(time_t){unix_ms / 1000}, &parts);
    size_t used_bytes = strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", &parts);
    (void)snprintf(text + used_bytes, sizeof text - used_bytes, ".%03dZ",
                   (int)(MAX(unix_ms, 0) % 1000));
    json_add_text(object, name, text);
}

void ollama_add_time_from_now(cJSON *object, const char *name, int64_t after_ms)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    ollama_add_time(object, name, now.tv_sec * 1000 + now.tv_nsec / 1000000 + after_ms);
}

static void add_nanoseconds(cJSON *object, const char *name, double elapsed_ms)
{
    json_add_int(object, name, llround(elapsed_ms * 1e6));
}

void ollama_add_totals(cJSON *body, const struct answer *answer)
{
    add_nanoseconds(body, "total_duration", answer->total_ms);
    add_nanoseconds(body, "load_duration", answer->load_ms);
    json_add_int(body, "prompt_eval_count", answer->prompt_tokens);
}

/* Zed parses every line as a whole message, so even one with nothing to say has these members. */
cJSON *ollama_create_line(const struct dialect *dialect, const char *model, bool done)
{
    cJSON *line = cJSON_CreateObject();
    json_add_text(line, "model", model);
    ollama_add_time_from_now(line, "created_at", 0);
    if (dialect == &OLLAMA_CHAT) {
        cJSON *message = cJSON_AddObjectToObject(line, "message");
        json_add_text(message, "role", "assistant");
        json_add_text(message, "content", "");
    } else {
        json_add_text(line, "response", "");
    }
    cJSON_AddBoolToObject(line, "done", done);
    return line;
}

static cJSON *create_line(const struct answer *answer, bool done)
{
    return ollama_create_line(answer->dialect, answer->request->model, done);
}

/* Takes over `text`, which may be NULL. */
static void put_text(cJSON *line, enum segment_kind kind, cJSON *text)
{
    if (!text)
        return;
    cJSON *message = cJSON_GetObjectItemCaseSensitive(line, "message");
    const char *name = message ? "content" : "response";
    name = kind == SEGMENT_REASONING ? "thinking" : name;
    cJSON_DeleteItemFromObjectCaseSensitive(message ? message : line, name);
    json_attach(message ? message : line, name, text);
}

/* One that was cut short is left out, since a client would run it with the wrong arguments. */
static bool put_call(cJSON *line, const struct segment *segment)
{
    cJSON *arguments = segment && segment->kind == SEGMENT_CALL ? call_arguments(segment) : NULL;
    if (!arguments)
        return false;
    cJSON *message = cJSON_GetObjectItemCaseSensitive(line, "message");
    cJSON *calls = cJSON_GetObjectItemCaseSensitive(message, "tool_calls");
    cJSON *call = json_append_object(calls ? calls : cJSON_AddArrayToObject(message, "tool_calls"));
    json_add_text(call, "id", segment->call_id);
    cJSON *function = cJSON_AddObjectToObject(call, "function");
    json_add_int(function, "index", segment->call_index);
    json_add_text(function, "name", segment->name);
    json_attach(function, "arguments", arguments);
    return true;
}

static void put_logprobs(cJSON *line, const struct choice *choice)
{
    if (choice->logprobs[0].size_bytes > 0)
        json_attach(cJSON_AddArrayToObject(line, "logprobs"), NULL,
                    cJSON_CreateRaw(choice->logprobs[0].data));
}

static cJSON *create_last_line(const struct answer *answer)
{
    cJSON *line = create_line(answer, true);
    json_add_text(line, "done_reason",
                  answer->choices->finish == ENGINE_FINISH_LENGTH ? "length" : "stop");
    ollama_add_totals(line, answer);
    add_nanoseconds(line, "prompt_eval_duration", answer->prefill_ms);
    json_add_int(line, "eval_count", answer->generated_tokens);
    add_nanoseconds(line, "eval_duration", answer->generate_ms);
    return line;
}

static cJSON *whole(const struct answer *answer)
{
    const struct choice *choice = answer->choices;
    cJSON *line = create_last_line(answer);
    put_text(line, SEGMENT_TEXT, choice_text(choice, SEGMENT_TEXT));
    put_text(line, SEGMENT_REASONING, choice_text(choice, SEGMENT_REASONING));
    for (const struct segment *segment = choice->first; segment; segment = segment->next)
        put_call(line, segment);
    put_logprobs(line, choice);
    return line;
}

static void send_line(struct choice *choice, cJSON *line, struct buf *out)
{
    put_logprobs(line, choice);
    buf_truncate(&choice->logprobs[0], 0);
    json_print(line, out);
    buf_putc(out, '\n');
}

/* A call goes out whole, once something else has begun or the answer has ended. */
static void send_call(struct choice *choice, const struct segment *segment, struct buf *out)
{
    cJSON *line = create_line(choice->answer, false);
    if (put_call(line, segment))
        send_line(choice, line, out);
    else
        cJSON_Delete(line);
}

static void send_part(struct answer *answer, const struct part *part, struct buf *out)
{
    if (part->opens)
        send_call(part->choice, part->segment->previous, out);
    if (part->segment->kind == SEGMENT_CALL)
        return;
    cJSON *line = create_line(answer, false);
    put_text(line, part->segment->kind, cJSON_CreateStringReference(part->text));
    send_line(part->choice, line, out);
}

static void send_finish(struct answer *answer, struct choice *choice, struct buf *out)
{
    (void)answer;
    send_call(choice, choice->last, out);
}

static void send_heartbeat(struct answer *answer, struct buf *out)
{
    send_line(answer->choices, create_line(answer, false), out);
}

static void send_end(struct answer *answer, struct buf *out)
{
    send_line(answer->choices, create_last_line(answer), out);
}

static void send_failure(struct answer *answer, const struct problem *problem, struct buf *out)
{
    (void)answer;
    json_print(ollama_envelope(problem), out);
    buf_putc(out, '\n');
}

const struct dialect OLLAMA_CHAT = {
    .parse = ollama_parse_chat,
    .whole = whole,
    .logprob = logprobs_add_chat,
    .part = send_part,
    .finish = send_finish,
    .heartbeat = send_heartbeat,
    .end = send_end,
    .fail = send_failure,
};

const struct dialect OLLAMA_GENERATE = {
    .parse = ollama_parse_generate,
    .whole = whole,
    .logprob = logprobs_add_chat,
    .part = send_part,
    .finish = send_finish,
    .heartbeat = send_heartbeat,
    .end = send_end,
    .fail = send_failure,
};
