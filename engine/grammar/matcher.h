/* Follows a text through a grammar, in bounded time and memory. libllama's matcher cannot be
 * stopped, and its time grows with the square of the alternatives that are open. */
#ifndef ENGINE_GRAMMAR_MATCHER_H
#define ENGINE_GRAMMAR_MATCHER_H

#include "engine/grammar/program.h"

enum {
    GRAMMAR_PLACE_MAX_BYTES = 512 << 10,
};

/* The start of a character whose other bytes are yet to come. */
struct partial_character {
    uint32_t bits;
    uint8_t size_bytes, missing_bytes;
};

/* How far one text has come: every way to read it. Zero-initialised, it is the start. */
struct grammar_place {
    struct grammar_pair *pairs;
    uint32_t count;
    int32_t owed_work; /* what earlier tokens took beyond their share */
    struct partial_character partial;
};

int64_t grammar_place_bytes(const struct grammar_place *place);
void grammar_place_free(struct grammar_place *place);

/* Working memory for one thread. It keeps nothing from one `begin` to the next. */
struct grammar_matcher;

int64_t grammar_matcher_bytes(void);
/* NULL without memory. */
struct grammar_matcher *grammar_matcher_create(void);
void grammar_matcher_free(struct grammar_matcher *matcher);

/* Borrows both for the calls below, which share one allowance of work. Once that is spent, or there
 * are too many readings, nothing is allowed and grammar_matcher_check fails. */
void grammar_matcher_begin(struct grammar_matcher *matcher, const struct grammar_program *program,
                           struct grammar_place *place);
bool grammar_matcher_allows_end(struct grammar_matcher *matcher);
/* `piece` is the text of `token`. */
bool grammar_matcher_allows(struct grammar_matcher *matcher, int32_t token, const char *piece,
                            size_t size_bytes);
int grammar_matcher_check(const struct grammar_matcher *matcher, struct fault *fault);
/* Moves the place past a token that is allowed. Only `begin` may follow. */
int grammar_matcher_advance(struct grammar_matcher *matcher, int32_t token, const char *piece,
                            size_t size_bytes, struct fault *fault);

#endif
