/* A grammar in llama.cpp's GBNF, compiled for matcher.h. It never changes, so threads share it. */
#ifndef ENGINE_GRAMMAR_PROGRAM_H
#define ENGINE_GRAMMAR_PROGRAM_H

#include <stdint.h>

#include "base/buf.h"
#include "base/fault.h"

enum {
    GRAMMAR_STEPS_MAX = 2000000, /* once its repetitions are spelled out */
    GRAMMAR_NESTING_MAX = 256,
    GRAMMAR_LAST_CHARACTER = 0x10FFFF,
    /* A symbol is a character, or this plus the id of a whole token. */
    GRAMMAR_FIRST_TOKEN = 1 << 21,
    GRAMMAR_LAST_TOKEN = (1 << 27) - 1,
};

enum grammar_action {
    GRAMMAR_SYMBOL, /* takes the symbol `value` */
    GRAMMAR_CLASS,  /* takes one in the ranges from index `value` on, up to one that ends at 0 */
    GRAMMAR_JUMP,   /* goes `value` steps on */
    GRAMMAR_FORK,   /* goes there, and also to the next step */
    GRAMMAR_CALL,   /* goes there, and to the next step once that returns */
    GRAMMAR_RETURN,
    GRAMMAR_NAME, /* only while compiling: calls the rule whose name is at byte `value` */
};

struct grammar_step {
    unsigned action : 4;
    signed value : 28;
};

struct grammar_range {
    uint32_t first, last;
};

struct grammar_program {
    struct buf steps, ranges;
    int32_t root;
    bool has_tokens;
};

/* Looks up a token that a grammar names by its text, as in <think>. -1 if there is none. */
struct grammar_tokens {
    int32_t (*find)(const void *owner, const char *text, size_t size_bytes);
    const void *owner;
};

/* Compiles `text`, of at most 16 MiB, from the rule "root". Without `tokens`, any token's text
 * passes, which serves to check a grammar. FAULT_INVALID names the line and the cause. Free *out
 * either way. */
int grammar_compile(const char *text, const struct grammar_tokens *tokens,
                    struct grammar_program *out, struct fault *fault);
void grammar_program_free(struct grammar_program *program);

#endif
