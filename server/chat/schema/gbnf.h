/* Writes a grammar in llama.cpp's GBNF. Rule N is spelled "rN" in a body. A failure sticks, so
 * callers build freely and learn of it from gbnf_finish. */
#ifndef SERVER_CHAT_SCHEMA_GBNF_H
#define SERVER_CHAT_SCHEMA_GBNF_H

#include <stdint.h>

#include "base/fault.h"
#include "server/chat/schema/table.h"

enum {
    GBNF_NEVER = 0, /* in place of a rule that nothing matches; never put it in a body */
    GBNF_UNBOUNDED = -1,
    GBNF_COUNT_STEP = 256,   /* a repetition with more optional turns is read in several ways */
    GBNF_RULES_MAX = 100000, /* with each turn of a repetition as one */
    GBNF_MAX_BYTES = 1 << 20,
    GBNF_WORK_MAX = 100000000, /* elementary steps for one grammar */
};

/* Zero-initialise it. */
struct gbnf {
    struct buf text;
    struct table bodies;
    struct table remembered;
    int rule_count;
    int64_t repeated_rules;
    int64_t work;
    bool too_large, no_memory;
};

bool gbnf_failed(const struct gbnf *gbnf);
/* Counts work. False once the grammar has failed. */
bool gbnf_spend(struct gbnf *gbnf, int64_t steps);

/* Whether it has used less than `percent` of each of its limits. */
bool gbnf_has_room(const struct gbnf *gbnf, int percent);

/* For rules that are costly to make and that many schemas repeat. Returns the one that `make` gave
 * for an equal `key`, or calls it. Frees `key`. */
int gbnf_remember(struct gbnf *gbnf, struct buf *key, int (*make)(struct gbnf *, const void *),
                  const void *data);

/* Frees `body`. Equal bodies share a rule, and an empty one is GBNF_NEVER. */
int gbnf_rule(struct gbnf *gbnf, struct buf *body);
int gbnf_rulef(struct gbnf *gbnf, const char *format, ...) PRINTF_LIKE(2, 3);
/* For rules that refer to themselves: the first of `count` numbers, each to be defined. */
int gbnf_reserve(struct gbnf *gbnf, int count);
/* Frees `body`. */
void gbnf_define(struct gbnf *gbnf, int rule, struct buf *body);

int gbnf_empty(struct gbnf *gbnf);
/* From `min` to `max` times `rule`, which must not match the empty text. */
int gbnf_repeat(struct gbnf *gbnf, int rule, int64_t min, int64_t max);
/* Any text that holds none of the short, non-empty `markers`. */
int gbnf_text_without(struct gbnf *gbnf, const char *const *markers, size_t count);

/* Starts the next alternative of a body. */
void gbnf_or(struct buf *body);
/* Adds `rule` as an alternative, unless it is GBNF_NEVER. */
void gbnf_or_rule(struct buf *body, int rule);
void gbnf_literal(struct buf *body, const char *text, size_t size_bytes);
/* For use between [ and ]. */
void gbnf_range(struct buf *body, uint32_t first, uint32_t last);

/* The grammar for the caller to free, or NULL. `param` is the request's field to blame. */
char *gbnf_finish(struct gbnf *gbnf, int root, const char *param, struct fault *fault);
void gbnf_free(struct gbnf *gbnf);

#endif
