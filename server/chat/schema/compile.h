/* Compiles a JSON schema to grammar rules. The rules may allow fewer values than the schema does
 * (one order of members, say), but no others, unless a keyword is relaxed. */
#ifndef SERVER_CHAT_SCHEMA_COMPILE_H
#define SERVER_CHAT_SCHEMA_COMPILE_H

#include "server/chat/schema/gbnf.h"
#include "server/chat/schema/schema.h"

/* How values are written. All zero is JSON. */
struct schema_syntax {
    /* NULL, or text that ends a raw string, with `raw_text` the rule for any text without it. */
    const char *raw_end;
    int raw_text;
    /* Every string is raw, between two of `raw_end`; keys are bare and sorted; no white space. */
    bool raw_quotes;
    /* Or only the outer object differs, if these rules are set. It has no braces, and a member is:
     * before_name, the name, and then a raw string between before_text and after_text, or any other
     * value between before_json and after_json. */
    int before_name, before_text, after_text, before_json, after_json, between_members;
    int after_name;    /* if set, a member ends with its name again, and this */
    bool json_strings; /* a member's string may also be JSON, and is only that without `raw_end` */
};

struct schema_source {
    const cJSON *schema; /* NULL allows anything */
    unsigned types;      /* of enum schema_type: what the value may be in any case */
    bool strict;         /* refuse a keyword that cannot be enforced, rather than relax it */
    const char *param;   /* the request's field that holds the schema */
};

/* Returns the value's rule, or GBNF_NEVER with a fault. The grammar's own failure is left for
 * gbnf_finish to report; the rule then means nothing. */
int schema_compile(struct gbnf *gbnf, const struct schema_source *source,
                   const struct schema_syntax *syntax, struct fault *fault);

#endif
