/* Running regular expressions: all the states that a text can lead to, a character at a time. */
#ifndef SERVER_CHAT_SCHEMA_WALK_H
#define SERVER_CHAT_SCHEMA_WALK_H

#include <stddef.h>

#include "server/chat/schema/regex.h"

enum {
    LAST_ASCII = 0x7F
};

/* Gives up once *work_left is below 0. */
bool nfa_accepts(const struct nfa *nfa, const char *text, int64_t *work_left);

/* ---- For building a grammar. With no text to look at, these take every condition to hold, and
 * every character past ASCII to be in a set that names a category. ---- */

/* Some of the NFA's states. */
struct subset {
    uint64_t bits[NFA_STATES_MAX / 64];
};

/* Set `nfa`, and leave the rest zero. */
struct walk {
    const struct nfa *nfa;
    int64_t work, work_max;
    const char *text, *at; /* NULL, or the text and the place in it */
    int16_t stack[NFA_STATES_MAX];
};

/* How much of a subset is in use. */
size_t subset_bytes(const struct nfa *nfa);
struct subset first_subset(struct walk *walk);
struct subset subset_after(struct walk *walk, const struct subset *from, uint32_t character);
bool subset_may_end(struct walk *walk, const struct subset *from);
bool walk_set_has(const struct walk *walk, struct character_set set, uint32_t character);

#endif
