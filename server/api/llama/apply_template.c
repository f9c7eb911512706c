/* POST /apply-template and .../input_tokens: the prompt that a chat would get, and its length. */
#include "server/api/llama/llama.h"

static const char MEDIA_MARK[] = "<__media__>";

static void parse(const struct fields *body, struct inference *request)
{
    request->only_renders = true;
    llama_chat_parse(body, request);
    request->stream = false;
}

cJSON *llama_describe_prompt(const struct answer *answer)
{
    const struct engine_prompt *prompt = answer->prepared->prompts;
    const struct engine_reasoning *reasoning = &answer->prepared->reasoning;
    struct buf text = {0};
    size_t done_bytes = 0;
    for (size_t i = 0; i < prompt->media_count; i++) {
        buf_add(&text, prompt->text + done_bytes, prompt->media[i].mark.start_bytes - done_bytes);
        buf_puts(&text, MEDIA_MARK);
        done_bytes = prompt->media[i].mark.end_bytes;
    }
    buf_add(&text, prompt->text + done_bytes, prompt->text_bytes - done_bytes);
    /* In a chat the engine writes this first, where a template cannot turn thinking off. */
    if (reasoning->begun && reasoning->close && !reasoning->budget_tokens)
        buf_puts(&text, reasoning->close);
    cJSON *body = text.failed ? NULL : cJSON_CreateObject();
    json_add_text(body, "prompt", buf_text(&text));
    buf_free(&text);
    return body;
}

const struct dialect LLAMA_APPLY_TEMPLATE = {.parse = parse, .whole = llama_describe_prompt};

static void parse_count(const struct fields *body, struct inference *request)
{
    llama_chat_parse(body, request);
    request->job.task = ENGINE_TASK_COUNT_TOKENS;
    request->stream = false;
}

static cJSON *describe_count(const struct answer *answer)
{
    cJSON *body = cJSON_CreateObject();
    json_add_int(body, "input_tokens", answer->prompt_tokens);
    return body;
}

const struct dialect LLAMA_INPUT_TOKENS = {.parse = parse_count, .whole = describe_count};
