/* The input is a GBNF grammar, then a NUL, and then a text to follow through it. */
#include <stdlib.h>
#include <string.h>

#include "engine/grammar/matcher.h"
#include "engine/worker/jobs/grammar_size.h"

/* A buffer may have twice the room that it uses, and the compiler marks each step with a byte. */
static void check_bound(const char *grammar, const struct grammar_program *program)
{
    size_t used_bytes = program->steps.size_bytes + program->ranges.size_bytes;
    size_t marks_bytes = program->steps.size_bytes / sizeof(struct grammar_step);
    if ((int64_t)(2 * used_bytes + marks_bytes) > grammar_size_bytes(grammar))
        abort();
}

static void follow_text(const struct grammar_program *program, const char *text, size_t size_bytes)
{
    static struct grammar_matcher *matcher;
    if (!matcher)
        matcher = grammar_matcher_create();
    struct grammar_place place = {0};
    struct fault fault = {0};
    for (size_t at = 0; at < size_bytes && !fault.kind;) {
        size_t piece_bytes = MIN(size_bytes - at, 1 + at % 3);
        grammar_matcher_begin(matcher, program, &place);
        grammar_matcher_allows_end(matcher);
        int32_t token = (unsigned char)text[at];
        if (grammar_matcher_allows(matcher, token, text + at, piece_bytes))
            grammar_matcher_advance(matcher, token, text + at, piece_bytes, &fault);
        else
            grammar_matcher_check(matcher, &fault);
        at += piece_bytes;
    }
    if (grammar_place_bytes(&place) > GRAMMAR_PLACE_MAX_BYTES)
        abort();
    grammar_place_free(&place);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    struct buf input = {0};
    buf_add(&input, data, size_bytes);
    const char *grammar = buf_text(&input);
    size_t grammar_bytes = strlen(grammar);
    struct grammar_program program;
    struct fault fault = {0};
    if (grammar_compile(grammar, NULL, &program, &fault) == 0) {
        check_bound(grammar, &program);
        follow_text(&program, grammar + grammar_bytes, size_bytes - grammar_bytes);
    } else if (fault.kind != FAULT_INVALID) {
        abort();
    }
    grammar_program_free(&program);
    buf_free(&input);
    return 0;
}
