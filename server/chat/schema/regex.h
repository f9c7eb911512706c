/* Regular expressions, as "pattern" uses them, joined into one nondeterministic automaton. It
 * accepts a text in which every positive expression is found and no negative one. */
#ifndef SERVER_CHAT_SCHEMA_REGEX_H
#define SERVER_CHAT_SCHEMA_REGEX_H

#include <stdbool.h>
#include <stdint.h>

enum {
    NFA_STATES_MAX = 8192,
    NFA_RANGES_MAX = 4096,
    NFA_EXPRESSIONS_MAX = 16,
    LAST_CHARACTER = 0x10FFFF,
};

struct character_range {
    uint32_t first, last;
};

/* A run of the automaton's `ranges`, and whole categories of Unicode. */
struct character_set {
    uint16_t first_range, range_count;
    uint32_t categories; /* libunistring's bits */
    bool negated;
};

enum nfa_kind {
    NFA_CHARACTER,
    NFA_FORK,
    NFA_AT_START,
    NFA_AT_END,
    NFA_FOUND,
    /* Conditions, which `set.negated` turns around. Those that look have an automaton of their
     * own, from the state `other` to the state before that. */
    NFA_AT_WORD_EDGE,
    NFA_LOOKS_AHEAD,
    NFA_LOOKS_BEHIND,
};

struct nfa_state {
    enum nfa_kind kind;
    int next, other;
    struct character_set set;
};

/* Large: allocate it, zeroed. */
struct nfa {
    struct nfa_state states[NFA_STATES_MAX];
    int state_count;
    struct character_range ranges[NFA_RANGES_MAX];
    int range_count;
    struct {
        int start, found;
        bool negative;
    } expressions[NFA_EXPRESSIONS_MAX];
    int expression_count;
    bool has_categories;
    int64_t work;
};

void nfa_clear(struct nfa *nfa);
/* False, with the automaton as it was, if the expression is unsupported or too large. */
bool nfa_add(struct nfa *nfa, const char *pattern, bool negative);

bool nfa_set_has(const struct nfa *nfa, struct character_set set, uint32_t character);

#endif
