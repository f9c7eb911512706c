/* Whether values meet the parts of one schema, in drafts 4 to 2020-12. Like the compiler, it reads
 * a keyword in whichever draft's form it has, and applies the keywords beside a "$ref". */
#ifndef SERVER_CHAT_SCHEMA_VALIDATOR_H
#define SERVER_CHAT_SCHEMA_VALIDATOR_H

#include "server/chat/schema/regex.h"
#include "server/chat/schema/schema.h"
#include "server/chat/schema/table.h"

/* Set `root` and `work_left`, and leave the rest zero. */
struct validator {
    const cJSON *root;
    int64_t work_left; /* in elementary steps; below 0, the answers mean nothing */
    bool no_memory;
    /* After a refusal: which keyword of which schema refused which value. */
    const cJSON *refusing_schema, *refused_value;
    const char *refusing_keyword;

    int depth;
    const cJSON *known_list;
    struct table references; /* numbered as `targets` is */
    struct buf targets;
    struct table verdicts; /* a reference's target and a value -> enum remembered */
    struct nfa *nfa;
    const char *nfa_pattern;
};

void validator_free(struct validator *validator);
/* Counts work. False once the validator has failed. */
bool validator_spend(struct validator *validator, int64_t steps);

bool validator_accepts(struct validator *validator, const cJSON *schema, const cJSON *value);
/* The same, less the references, "allOf", "anyOf" and "oneOf" of `schema` itself. `known_list` is
 * NULL, or an "enum" that is known to hold the value. */
bool validator_accepts_alone(struct validator *validator, const cJSON *schema, const cJSON *value,
                             const cJSON *known_list);

/* The keyword of `schema` that refers to another, such as "$ref", or NULL. */
const cJSON *validator_reference(const cJSON *schema);
/* Its target, by pointer, id or anchor; NULL if that is not in the root. */
const cJSON *validator_follow(struct validator *validator, const cJSON *reference);

enum pattern_match {
    MATCH_NO,
    MATCH_YES,
    MATCH_UNKNOWN, /* the pattern is not supported */
};

/* `pattern` must live as long as the validator. */
enum pattern_match validator_match(struct validator *validator, const char *pattern,
                                   const char *text);

/* Refuses the first keyword under the root that the validator would have to ignore: a malformed
 * one, an unsupported pattern or a dangling reference. Returns NULL if there is none, or else the
 * reason, and sets refusing_schema and refusing_keyword. */
const char *validator_audit(struct validator *validator);

#endif
