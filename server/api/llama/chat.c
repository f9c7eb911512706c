/* POST /chat/completions: OpenAI's chat, with llama-server's ways where the two differ. */
#include <string.h>

#include "base/log.h"
#include "server/api/llama/llama.h"
#include "server/api/openai/logprobs.h"
#include "server/api/openai/openai.h"

static bool is_assistants(const cJSON *message)
{
    return strcmp(json_get_text(message, "role"), "assistant") == 0;
}

/* Its clients start an answer by ending the messages with the assistant's. */
static bool implies_continuing(const struct fields *body)
{
    const cJSON *messages = field_array(body, "messages");
    const cJSON *last = messages && messages->child ? messages->child->prev : NULL;
    if (field_item(body, "continue_final_message") || !last || !is_assistants(last) ||
        cJSON_GetArraySize(json_get(last, "tool_calls")) > 0)
        return false;
    if (last != messages->child && is_assistants(last->prev))
        fields_refuse(body, "messages",
                      "ends with two of the assistant's: join them, or set "
                      "'continue_final_message' to say whether the answer continues the last");
    return true;
}

void llama_chat_parse(const struct fields *body, struct inference *request)
{
    request->conversation.continue_last = implies_continuing(body);
    if (field_bool(body, "continue_final_message", false) &&
        field_bool(body, "add_generation_prompt", false))
        fields_refuse(body, "add_generation_prompt",
                      "cannot be true together with 'continue_final_message'");
    openai_chat_parse(body, request);
}

static void parse(const struct fields *body, struct inference *request)
{
    llama_chat_parse(body, request);
    if (!request->stream)
        request->shows_prompt = field_bool(body, "verbose", log_shows(LOG_LEVEL_DEBUG));
}

static cJSON *whole(const struct answer *answer)
{
    cJSON *body = OPENAI_CHAT.whole(answer);
    if (answer->request->shows_prompt)
        json_attach(body, "__verbose", llama_describe_prompt(answer));
    return body;
}

static void begin(struct answer *answer, struct buf *out)
{
    openai_chat_open(answer, NULL, out);
}

const struct dialect LLAMA_CHAT = {
    .parse = parse,
    .whole = whole,
    .logprob = logprobs_add_chat,
    .begin = begin,
    .progress = openai_chat_progress,
    .part = openai_chat_part,
    .finish = openai_chat_finish,
    .heartbeat = openai_heartbeat,
    .end = openai_chat_end,
    .fail = openai_fail,
};
