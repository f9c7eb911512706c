/* Compiles a JSON schema to grammar rules. Where a grammar cannot be exact it is too wide, which
 * schema_check catches, rather than too narrow, which would change a right answer. */
#ifndef SERVER_CHAT_SCHEMA_COMPILE_H
#define SERVER_CHAT_SCHEMA_COMPILE_H

#include "server/chat/schema/gbnf.h"
#include "server/chat/schema/schema.h"

/* How values are written. All zero is JSON. */
struct schema_syntax {
    /* NULL, or text that ends a raw string, with `raw_text` the rule for any text without it. */
    const char *raw_end;
    int raw_text;
    /* Every string is raw, between two of `raw_end`; keys are bare; no white space. */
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
    /* What the value may be in any case. SCHEMA_OBJECT is for a call's arguments, whose members
     * come in any order. SCHEMA_ANY is for an answer, whose required members keep the schema's
     * order: clients count on it to have the model explain before it concludes. */
    unsigned types;
    /* The value will go through schema_check. So refuse what that could not check, and leave to it
     * what does not fit in the grammar. */
    bool strict;
    const char *param; /* the request's field that holds the schema */
};

/* Returns the value's rule, or GBNF_NEVER with a fault. The grammar's own failure is left for
 * gbnf_finish to report; the rule then means nothing. */
int schema_compile(struct gbnf *gbnf, const struct schema_source *source,
                   const struct schema_syntax *syntax, struct fault *fault);

#endif
