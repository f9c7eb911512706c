/* Turning regular expressions into rules. The rules come from a deterministic
 * automaton, so the engine has one reading of a text however ambiguous the expressions are. */
#ifndef SERVER_CHAT_SCHEMA_AUTOMATON_H
#define SERVER_CHAT_SCHEMA_AUTOMATON_H

#include "server/chat/schema/arrangement.h"
#include "server/chat/schema/regex.h"

enum {
    AUTOMATON_TOO_LARGE = -1
};

/* The rule for the accepted texts of `length` characters, spelled `raw` or with JSON's escapes. It
 * is as wide as walk.h says. */
int automaton_rule(struct gbnf *gbnf, const struct nfa *nfa, struct count_range length, bool raw);

#endif
