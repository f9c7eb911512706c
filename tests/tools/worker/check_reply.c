/* check_reply MODEL: answers one line of JSON for each that it reads.
 *
 * A request has the fields of reply_rules_create, "answers" to judge, and a number of seeded random
 * "walks" to add to those. Each answer is parsed at every split, and run through the grammar by
 * libllama, a byte at a time. MODEL only lends its vocabulary. */
#include <llama.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistr.h>

#include "tests/support/replies.h"

enum {
    END = 0, /* in place of a byte */
    WALK_MAX_BYTES = 1500,
    EVERY_SPLIT_MAX_BYTES = 1000,
};

static const struct llama_vocab *vocab;
static llama_token tokens[256];

static void find_byte_tokens(void)
{
    for (llama_token token = llama_vocab_n_tokens(vocab); token-- > 0;) {
        char piece[2];
        if (llama_token_to_piece(vocab, token, piece, sizeof piece, 0, true) == 1)
            tokens[(unsigned char)piece[0]] = token;
    }
    tokens[END] = llama_vocab_eos(vocab);
}

static bool allows(struct llama_sampler *sampler, unsigned char byte)
{
    llama_token_data candidate = {.id = tokens[byte]};
    llama_sampler_apply(sampler, &(llama_token_data_array){&candidate, 1, -1, false});
    return !isinf(candidate.logit);
}

static bool accepts(struct llama_sampler *sampler, const char *text)
{
    for (; *text; text++) {
        if (!allows(sampler, (unsigned char)*text))
            return false;
        llama_sampler_accept(sampler, tokens[(unsigned char)*text]);
    }
    return allows(sampler, END);
}

/* NULL if the grammar never starts to bind. */
static const char *bound_part(const char *text, const char *after)
{
    const char *found = after ? strstr(text, after) : text;
    return found && after ? found + strlen(after) : found;
}

/* libllama lets byte tokens spell invalid UTF-8, which the engine replaces. */
static bool keeps_utf8(const struct buf *text, unsigned char byte)
{
    uint8_t tail[5] = {0};
    const uint8_t *end = (const uint8_t *)buf_text(text) + text->size_bytes;
    const uint8_t *open = u8_check((const uint8_t *)buf_text(text), text->size_bytes);
    size_t size_bytes = open ? (size_t)(end - open) : 0;
    memcpy(tail, end - size_bytes, size_bytes);
    tail[size_bytes++] = byte;
    ucs4_t character = 0;
    if (size_bytes == 2) /* the second byte decides, but only a whole character is checked */
        memset(tail + 2, 0x80, 2);
    return u8_mbtoucr(&character, tail, size_bytes == 2 ? 4 : size_bytes) != -1 &&
           (open || byte < 0xF5);
}

/* Leans toward structure, so that walks end. Returns -1 at a dead end. */
static int choose_byte(struct llama_sampler *sampler, const struct buf *text, unsigned *seed)
{
    static const char structure[] = "\"\"\"]}}[{,\\u<";
    llama_token_data candidates[256];
    for (int byte = 0; byte < 256; byte++)
        candidates[byte] = (llama_token_data){.id = tokens[byte]};
    llama_sampler_apply(sampler, &(llama_token_data_array){candidates, 256, -1, false});
    for (int attempt = 0; attempt < 100000; attempt++) {
        int roll = rand_r(seed);
        int byte = roll / 8 % (roll % 8 == 0 ? 256 : 128);
        if (roll % 8 > 5)
            byte = (unsigned char)structure[(size_t)roll / 8 % sizeof structure];
        if (!isinf(candidates[byte].logit) && keeps_utf8(text, (unsigned char)byte))
            return byte;
    }
    return -1;
}

/* Adds a finished answer, or null for a dead end. One that grows too long is given up. */
static void walk(struct llama_sampler *sampler, unsigned seed, cJSON *answers)
{
    struct buf text = {0};
    int byte = END;
    while (text.size_bytes < WALK_MAX_BYTES && (byte = choose_byte(sampler, &text, &seed)) > END) {
        llama_sampler_accept(sampler, tokens[byte]);
        buf_putc(&text, (char)byte);
    }
    if (byte <= END)
        json_attach(answers, NULL,
                    byte == END ? cJSON_CreateString(buf_text(&text)) : cJSON_CreateNull());
    buf_free(&text);
}

static void judge(const struct reply_rules *rules, const char *text, bool every_split, bool cut_off,
                  cJSON *out)
{
    size_t size_bytes = strlen(text);
    char *whole = replies_parse(rules, text, size_bytes, 1, cut_off);
    size_t splits = every_split && size_bytes <= EVERY_SPLIT_MAX_BYTES ? size_bytes : 1;
    bool stable = true;
    for (size_t split = 0; split < splits; split++) {
        char *parts = replies_parse(rules, text, split, split == 0 ? 1 : size_bytes, cut_off);
        stable &= strcmp(parts, whole) == 0;
        free(parts);
    }
    cJSON_AddRawToObject(out, "parts", whole);
    cJSON_AddBoolToObject(out, "stable", stable);
    free(whole);
}

static void run(const cJSON *request, const struct reply_rules *rules, cJSON *out)
{
    struct reply_constraint constraint = reply_rules_constraint(rules);
    json_add_text(out, "grammar", constraint.grammar);
    json_add_text(out, "grammar_after", constraint.grammar_after);
    struct llama_sampler *sampler =
        constraint.grammar ? llama_sampler_init_grammar(vocab, constraint.grammar, "root") : NULL;
    cJSON_AddBoolToObject(out, "loads", sampler || !constraint.grammar);
    cJSON *texts = cJSON_Duplicate(json_get(request, "answers"), true);
    int given = cJSON_GetArraySize(texts);
    for (int i = 0; sampler && i < cJSON_GetNumberValue(json_get(request, "walks")); i++) {
        llama_sampler_reset(sampler);
        walk(sampler, (unsigned)i, texts);
    }
    cJSON *results = cJSON_AddArrayToObject(out, "answers");
    const cJSON *text = NULL;
    cJSON_ArrayForEach (text, texts) {
        cJSON *result = json_append_object(results);
        json_add_text(result, "text", text->valuestring);
        if (!text->valuestring)
            continue;
        judge(rules, text->valuestring, given > 0, cJSON_IsTrue(json_get(request, "cut_off")),
              result);
        if (given-- > 0 && sampler && !json_get(request, "parse_only")) {
            llama_sampler_reset(sampler);
            const char *bound = bound_part(text->valuestring, constraint.grammar_after);
            cJSON_AddBoolToObject(result, "accepted", !bound || accepts(sampler, bound));
        }
    }
    cJSON_Delete(texts);
    if (sampler)
        llama_sampler_free(sampler);
}

static void respond(const cJSON *request)
{
    struct conversation conversation = {
        .messages = json_get(request, "messages"),
        .tools = json_get(request, "tools"),
        .tool_choice = (enum tool_choice)json_get(request, "tool_choice")->valueint,
        .tool_name = json_get_string(request, "tool_name"),
        .parallel_tool_calls = !cJSON_IsFalse(json_get(request, "parallel")),
        .format = (enum answer_format)json_get(request, "format")->valueint,
        .schema = json_get(request, "schema"),
        .schema_strict = cJSON_IsTrue(json_get(request, "strict")),
        .template_kwargs = json_get(request, "kwargs"),
        .continue_last = json_get(request, "messages") != NULL,
    };
    struct fault fault = {0};
    struct reply_rules *rules =
        reply_rules_create(json_get_string(request, "template"), json_get_string(request, "prompt"),
                           &conversation, &fault);
    cJSON *out = cJSON_CreateObject();
    json_add_text(out, "error", rules ? NULL : fault.message);
    if (rules)
        run(request, rules, out);
    reply_rules_free(rules);
    struct buf line = {0};
    json_print(out, &line);
    puts(buf_text(&line));
    fflush(stdout);
    buf_free(&line);
}

int main(int argc, char **argv)
{
    json_init();
    struct llama_model_params params = llama_model_default_params();
    params.vocab_only = true;
    struct llama_model *model = argc == 2 ? llama_model_load_from_file(argv[1], params) : NULL;
    if (!model)
        return 2;
    vocab = llama_model_get_vocab(model);
    find_byte_tokens();
    char *line = NULL;
    size_t capacity_bytes = 0;
    while (getline(&line, &capacity_bytes, stdin) > 0) {
        cJSON *request = cJSON_Parse(line);
        respond(request);
        cJSON_Delete(request);
    }
    free(line);
    llama_model_free(model);
    return 0;
}
