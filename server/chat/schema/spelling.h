/* The ways to write given characters and texts, `raw` or with JSON's escapes. */
#ifndef SERVER_CHAT_SCHEMA_SPELLING_H
#define SERVER_CHAT_SCHEMA_SPELLING_H

#include "server/chat/schema/gbnf.h"
#include "server/chat/schema/regex.h"

/* One character of `ranges`, which ascend, do not touch, and hold no NUL or surrogate. */
int spelling_characters(struct gbnf *gbnf, const struct character_range *ranges, size_t count,
                        bool raw);

/* Appends the inside of one string to a rule's body. */
void spelling_add_text(struct gbnf *gbnf, struct buf *body, const char *text, bool raw);

struct word {
    const char *text;
    int rest; /* the rule for what follows it, or GBNF_NEVER for nothing */
};

/* One of `words`, which it sorts. The engine's time for a token grows with the alternatives that
 * are open, so the words share their beginnings, and few are open at once. */
int spelling_words(struct gbnf *gbnf, struct word *words, size_t count, bool raw);

#endif
