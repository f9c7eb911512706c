/* POST /tokenize and /detokenize. Each asks the engine to list a prompt, and keeps one side. */
#include "server/api/llama/llama.h"
#include "server/api/llama/pieces.h"
#include "server/api/openai/logprobs.h"

/* An absent or empty `item` is a prompt without tokens. */
static struct engine_prompt *list_prompt(const struct fields *body, const char *name,
                                         const char *wanted, struct inference *request)
{
    struct engine_prompt *prompt = inference_alloc(request, body, 1, sizeof *prompt);
    if (!prompt)
        return NULL;
    const cJSON *item = field_item(body, name);
    if (item && !(cJSON_IsArray(item) && !item->child) &&
        !inference_read_prompt(request, body, item, prompt))
        fields_refuse(body, name, "must be %s", wanted);
    request->job.task = ENGINE_TASK_COUNT_TOKENS;
    request->job.lists_tokens = true;
    request->job.prompts = prompt;
    request->job.prompt_count = 1;
    return prompt;
}

static void parse_text(const struct fields *body, struct inference *request)
{
    /* vLLM's route has the same path, and its clients must not be told of no tokens. */
    if (field_item(body, "prompt") || field_item(body, "messages"))
        field_required(body, "content");
    struct engine_prompt *prompt =
        list_prompt(body, "content", "a string, or an array of strings and token ids", request);
    if (!prompt)
        return;
    if (!field_bool(body, "add_special", false))
        prompt->frame = ENGINE_FRAME_NONE;
    prompt->plain = !field_bool(body, "parse_special", true);
    if (field_bool(body, "with_pieces", false))
        request->notes = prompt;
}

static void add_token(struct choice *choice, const struct engine_logprob *entry)
{
    struct buf *list = text_array_next(choice->logprobs);
    if (choice->answer->request->notes)
        pieces_write_token(list, &entry->chosen);
    else
        buf_printf(list, "%d", entry->chosen.token);
}

static cJSON *describe_tokens(const struct answer *answer)
{
    cJSON *body = cJSON_CreateObject();
    text_array_attach(body, "tokens", answer->choices->logprobs);
    return body;
}

const struct dialect LLAMA_TOKENIZE = {
    .parse = parse_text, .logprob = add_token, .whole = describe_tokens};

static void parse_tokens(const struct fields *body, struct inference *request)
{
    const struct engine_prompt *prompt =
        list_prompt(body, "tokens", "an array of token ids", request);
    if (prompt && prompt->text)
        fields_refuse(body, "tokens", "must be an array of token ids");
}

static void add_piece(struct choice *choice, const struct engine_logprob *entry)
{
    buf_add(choice->logprobs, entry->chosen.piece, entry->chosen.piece_bytes);
}

static cJSON *describe_text(const struct answer *answer)
{
    const struct buf *bytes = answer->choices->logprobs;
    struct buf text = {0};
    pieces_write_text(&text, bytes->data, bytes->size_bytes);
    cJSON *body = text.failed ? NULL : cJSON_CreateObject();
    json_attach(body, "content", cJSON_CreateRaw(buf_text(&text)));
    buf_free(&text);
    return body;
}

const struct dialect LLAMA_DETOKENIZE = {
    .parse = parse_tokens, .logprob = add_piece, .whole = describe_text};
