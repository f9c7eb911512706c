/* check_reply MODEL: answers one line of JSON for each that it reads.
 *
 * A request has the fields of reply_rules_create, "answers" to judge, and a number of seeded random
 * "walks" to add to those. Each answer is parsed at every split, and run through the grammar by
 * roomd's matcher and libllama's, a byte at a time. It aborts if the two differ. A request's own
 * "grammar" takes the place of the rules'. MODEL only lends its vocabulary. */
#include <llama.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistr.h>

#include "engine/grammar/matcher.h"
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

/* One text's way through one grammar, in both matchers. */
struct both {
    struct llama_sampler *sampler;
    struct grammar_program program;
    struct grammar_place place;
    struct grammar_matcher *matcher;
};

static void require(bool holds, const char *what, const char *text)
{
    if (holds)
        return;
    (void)fprintf(stderr, "check_reply: %s: %s\n", what, text);
    abort();
}

static void restart(struct both *both)
{
    llama_sampler_reset(both->sampler);
    grammar_place_free(&both->place);
    grammar_matcher_begin(both->matcher, &both->program, &both->place);
}

static bool roomd_allows(struct both *both, unsigned char byte)
{
    return byte == END ? grammar_matcher_allows_end(both->matcher)
                       : grammar_matcher_allows(both->matcher, tokens[byte], (char *)&byte, 1);
}

static bool allows(struct both *both, unsigned char byte, const char *text)
{
    llama_token_data candidate = {.id = tokens[byte]};
    llama_sampler_apply(both->sampler, &(llama_token_data_array){&candidate, 1, -1, false});
    bool allowed = roomd_allows(both, byte);
    /* Inside a character, libllama only guesses. Its last byte settles it. */
    require(allowed == !isinf(candidate.logit) || byte >= 0x80, "the matchers differ", text);
    return allowed;
}

static void move_past(struct both *both, unsigned char byte)
{
    struct fault fault = {0};
    llama_sampler_accept(both->sampler, tokens[byte]);
    require(!grammar_matcher_advance(both->matcher, tokens[byte], (char *)&byte, 1, &fault),
            "cannot advance", fault.message);
    grammar_matcher_begin(both->matcher, &both->program, &both->place);
}

static bool accepts(struct both *both, const char *text)
{
    for (; *text; text++) {
        if (!allows(both, (unsigned char)*text, text))
            return false;
        move_past(both, (unsigned char)*text);
    }
    return allows(both, END, "the end");
}

/* NULL if the grammar never starts to bind. */
static const char *bound_part(const char *text, const char *after)
{
    const char *found = after ? strstr(text, after) : text;
    return found && after ? found + strlen(after) : found;
}

/* Whether `byte` ends a valid character. libllama lets byte tokens spell invalid ones too. */
static bool ends_character(const struct buf *text, unsigned char byte)
{
    uint8_t tail[4] = {0};
    const uint8_t *end = (const uint8_t *)buf_text(text) + text->size_bytes;
    const uint8_t *open = u8_check((const uint8_t *)buf_text(text), text->size_bytes);
    size_t size_bytes = open ? (size_t)(end - open) : 0;
    memcpy(tail, end - size_bytes, size_bytes);
    tail[size_bytes++] = byte;
    return !u8_check(tail, size_bytes);
}

/* Leans toward structure, so that walks end. Returns -1 at a dead end. */
static int choose_byte(struct both *both, const struct buf *text, unsigned *seed)
{
    static const char structure[] = "\"\"\"]}}[{,\\u<";
    llama_token_data candidates[256];
    for (int byte = 0; byte < 256; byte++)
        candidates[byte] = (llama_token_data){.id = tokens[byte]};
    llama_sampler_apply(both->sampler, &(llama_token_data_array){candidates, 256, -1, false});
    bool allowed[256];
    for (int byte = 0; byte < 256; byte++) {
        allowed[byte] = roomd_allows(both, (unsigned char)byte);
        require(allowed[byte] == !isinf(candidates[byte].logit) ||
                    !ends_character(text, (unsigned char)byte),
                "the matchers differ after", buf_text(text));
    }
    for (int attempt = 0; attempt < 100000; attempt++) {
        int roll = rand_r(seed);
        int byte = roll / 8 % (roll % 8 == 0 ? 256 : 128);
        if (roll % 8 > 5)
            byte = (unsigned char)structure[(size_t)roll / 8 % sizeof structure];
        if (allowed[byte])
            return byte;
    }
    return -1;
}

/* Adds a finished answer, or null for a dead end. One that grows too long is given up. */
static void walk(struct both *both, unsigned seed, cJSON *answers)
{
    struct buf text = {0};
    int byte = END;
    while (text.size_bytes < WALK_MAX_BYTES && (byte = choose_byte(both, &text, &seed)) > END) {
        move_past(both, (unsigned char)byte);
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
    if (json_get(request, "grammar"))
        constraint.grammar = json_get_string(request, "grammar");
    json_add_text(out, "grammar", constraint.grammar);
    json_add_text(out, "grammar_after", constraint.grammar_after);
    struct llama_sampler *sampler =
        constraint.grammar ? llama_sampler_init_grammar(vocab, constraint.grammar, "root") : NULL;
    cJSON_AddBoolToObject(out, "loads", sampler || !constraint.grammar);
    struct both both = {.sampler = sampler, .matcher = grammar_matcher_create()};
    struct fault fault = {0};
    require(!sampler || !grammar_compile(constraint.grammar, NULL, &both.program, &fault),
            "only libllama takes the grammar", fault.message);
    cJSON *texts = cJSON_Duplicate(json_get(request, "answers"), true);
    int given = cJSON_GetArraySize(texts);
    for (int i = 0; sampler && i < cJSON_GetNumberValue(json_get(request, "walks")); i++) {
        restart(&both);
        walk(&both, (unsigned)i, texts);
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
            restart(&both);
            const char *bound = bound_part(text->valuestring, constraint.grammar_after);
            cJSON_AddBoolToObject(result, "accepted", !bound || accepts(&both, bound));
        }
    }
    cJSON_Delete(texts);
    grammar_program_free(&both.program);
    grammar_place_free(&both.place);
    grammar_matcher_free(both.matcher);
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
