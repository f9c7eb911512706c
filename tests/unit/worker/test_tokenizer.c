/* Our tokenizer against llama_tokenize on the whole text, for BPE, WordPiece and SentencePiece. */
#include "tests/support/sandbox.h"

#include <gguf.h>
#include <stdlib.h>

#include "engine/worker/sample/sampler.h"
#include "engine/worker/text/tokenizer.h"

struct subject {
    struct llama_model *model;
    struct vocab vocab;
    const char *controls[3];
};

static struct subject subjects[] = {
    {.controls = {"<|im_start|>", "<|im_end|>", "<|endoftext|>"}},
    {.controls = {"[MASK]", "[UNK]", "[PAD]"}},
    {.controls = {"<|end|>", "</s>", "<|endoftext|>"}}, /* the first strips to its right */
    {.controls = {"<mask>", "</s>", "<|end|>"}},        /* the first strips to its left */
};

static void load(struct subject *subject, const char *path)
{
    struct llama_model_params params = llama_model_default_params();
    params.vocab_only = true;
    subject->model = llama_model_load_from_file(path, params);
    if (!subject->model)
        fail_msg("cannot read %s: run `make test-setup`", path);
    struct fault fault;
    assert_int_equal(vocab_init(&subject->vocab, llama_model_get_vocab(subject->model), &fault), 0);
}

/* libllama decides which tokens strip from the model's name and its pre-tokenizer's. */
static void load_sentencepiece(struct subject *subject, const char *key, const char *value)
{
    enum {
        CONTROLS = 6,
        NAMED = 18,
        COUNT = NAMED + 256
    };
    const char *tokens[COUNT] = {
        "<unk>", "<s>", "</s>", "<|end|>", "<|endoftext|>", "<mask>", "▁",  "t",  "h",
        "e",     "a",   "th",   "▁t",      "the",           "▁the",   "aa", "▁▁", "aaaa"};
    char bytes[256][8];
    int32_t types[COUNT];
    for (int i = 0; i < COUNT; i++) {
        types[i] = i < CONTROLS ? LLAMA_TOKEN_TYPE_CONTROL : LLAMA_TOKEN_TYPE_NORMAL;
        if (i >= NAMED) {
            types[i] = LLAMA_TOKEN_TYPE_BYTE;
            snprintf(bytes[i - NAMED], sizeof *bytes, "<0x%02X>", i - NAMED);
            tokens[i] = bytes[i - NAMED];
        }
    }
    struct gguf_context *gguf = gguf_init_empty();
    gguf_set_val_str(gguf, "general.architecture", "llama");
    gguf_set_val_str(gguf, "tokenizer.ggml.model", "llama");
    gguf_set_val_str(gguf, key, value);
    gguf_set_arr_str(gguf, "tokenizer.ggml.tokens", tokens, COUNT);
    gguf_set_arr_data(gguf, "tokenizer.ggml.token_type", GGUF_TYPE_INT32, types, COUNT);
    assert_true(gguf_write_to_file(gguf, "vocabulary.gguf", false));
    gguf_free(gguf);
    load(subject, "vocabulary.gguf");
}

static void ignore_log(enum ggml_log_level level, const char *text, void *data)
{
    (void)level, (void)text, (void)data;
}

static int set_up(void **state)
{
    llama_log_set(ignore_log, NULL);
    load(&subjects[0], "models/SmolLM2-135M-Instruct.gguf");
    load(&subjects[1], "deps/test-models/all-MiniLM-L6-v2.gguf");
    if (sandbox_enter(state))
        return -1;
    load_sentencepiece(&subjects[2], "general.name", "phi3");
    load_sentencepiece(&subjects[3], "tokenizer.ggml.pre", "jina-v2-de");
    return sandbox_leave(state);
}

static int tear_down(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(subjects); i++) {
        vocab_free(&subjects[i].vocab);
        llama_model_free(subjects[i].model);
    }
    return 0;
}

/* Ours for `prompt` must be libllama's for `text`. */
static void expect(const struct subject *subject, struct engine_prompt prompt, const char *text,
                   bool parse_special)
{
    int32_t size_bytes = (int32_t)strlen(text), capacity = 3 * size_bytes + 8;
    llama_token *wanted = calloc((size_t)capacity, sizeof *wanted);
    int32_t count = llama_tokenize(subject->vocab.llama, text, size_bytes, wanted, capacity, true,
                                   parse_special);
    struct buf tokens = {0};
    struct token_sink sink = {.tokens = &tokens, .keep_max = INT32_MAX, .count_max = INT32_MAX};
    struct fault fault;
    bool opened = false;
    prompt.text_bytes = strlen(prompt.text);
    assert_int_equal(tokenizer_add_framed(&subject->vocab, &prompt, &sink, &opened, &fault), 0);
    assert_int_equal(sink.count, count);
    assert_true(!memcmp(buf_text(&tokens), wanted, tokens.size_bytes));
    free(wanted);
    buf_free(&tokens);
}

/* Draws `count` fragments from `words`, and now and then a control token if `controls`. */
static void compose(struct buf *text, const char *const *words, size_t word_count, size_t count,
                    const char *const *controls, uint64_t seed)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t draw = sampler_key(seed, i);
        buf_puts(text,
                 controls && draw % 5 == 0 ? controls[draw / 5 % 3] : words[draw / 5 % word_count]);
    }
}

static const char *const mixed[] = {" ",  " the", "the", "  ", "\n",  "\n\n", "aaa", "1234", "é",
                                    "漢", "'s",   "<",   "<|", "end", "|>",   "[",   "😀",    "\t"};

static void matches_libllama_around_control_tokens(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(subjects); i++) {
        for (uint64_t seed = 0; seed < 300; seed++) {
            struct buf text = {0};
            compose(&text, mixed, COUNT_OF(mixed), 1 + seed % 30, subjects[i].controls, seed);
            expect(&subjects[i], (struct engine_prompt){.text = text.data}, text.data, true);
            struct text_span all = {0, (uint32_t)text.size_bytes};
            expect(&subjects[i],
                   (struct engine_prompt){.text = text.data, .literals = &all, .literal_count = 1},
                   text.data, false);
            buf_free(&text);
        }
    }
}

static void matches_libllama_across_pieces(void **state)
{
    (void)state;
    static const char *const unspaced[] = {"漢", "字", "，", "the", "é", "a.", "12"};
    for (size_t i = 0; i < COUNT_OF(subjects); i++) {
        for (uint64_t seed = 0; seed < 2; seed++) {
            struct buf text = {0};
            compose(&text, seed ? unspaced : mixed, seed ? COUNT_OF(unspaced) : COUNT_OF(mixed),
                    (size_t)2 * TOKENIZER_PIECE_BYTES, NULL, i);
            expect(&subjects[i], (struct engine_prompt){.text = text.data}, text.data, true);
            buf_free(&text);
        }
    }
}

static void literal_borders_matter_only_to_control_tokens(void **state)
{
    (void)state;
    const char *text = "<|im_start|>information<|im_end|>";
    struct text_span spans[] = {{3, 3}, {12, 16}, {18, 23}};
    struct engine_prompt prompt = {.text = text, .literals = spans, .literal_count = 3};
    expect(&subjects[0], prompt, text, true);
    spans[0] = (struct text_span){11, 12};
    spans[2].end_bytes = 24;
    expect(&subjects[0], prompt, text, false);
}

static void frames_a_text_once(void **state)
{
    (void)state;
    expect(&subjects[3], (struct engine_prompt){.text = "<s>the"}, "the", true);
    expect(&subjects[1], (struct engine_prompt){.text = "[CLS]the[SEP]"}, "the", true);
    struct text_span all = {0, 6};
    expect(&subjects[3],
           (struct engine_prompt){.text = "<s>the", .literals = &all, .literal_count = 1}, "<s>the",
           false);
}

static void the_made_up_vocabularies_strip(void **state)
{
    (void)state;
    assert_true(llama_vocab_get_attr(subjects[2].vocab.llama, 3) & LLAMA_TOKEN_ATTR_RSTRIP);
    assert_true(llama_vocab_get_attr(subjects[3].vocab.llama, 5) & LLAMA_TOKEN_ATTR_LSTRIP);
    assert_true(subjects[2].vocab.adds_space);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_made_up_vocabularies_strip),
        cmocka_unit_test(matches_libllama_around_control_tokens),
        cmocka_unit_test(matches_libllama_across_pieces),
        cmocka_unit_test(literal_borders_matter_only_to_control_tokens),
        cmocka_unit_test(frames_a_text_once),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
