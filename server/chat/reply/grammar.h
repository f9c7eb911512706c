/* What the parts of an answer's grammar share. Each _rule function returns a rule's number. */
#ifndef SERVER_CHAT_REPLY_GRAMMAR_H
#define SERVER_CHAT_REPLY_GRAMMAR_H

#include "server/chat/reply/rules.h"
#include "server/chat/schema/compile.h"

struct grammar_builder {
    struct reply_rules *rules;
    const struct syntax *syntax;
    const struct call_format *calls; /* NULL when the answer has none */
    struct gbnf gbnf;
    int gap;       /* a little optional white space */
    bool forced;   /* the answer must be calls */
    bool demanded; /* the request asks for something that only a grammar gives */
    struct fault *fault;

    struct schema_syntax values; /* how arguments are written */
    char raw_end[MARKER_WINDOW_BYTES];
};

/* Appends the first `size_bytes` of a marker to a rule's body. A NULL `name` allows any. */
void add_marker(struct buf *body, const char *marker, size_t size_bytes, const char *name);
int marker_rule(struct grammar_builder *builder, const char *marker, const char *name);
/* The size of a marker up to its first name. */
size_t marker_lead_bytes(const char *marker);
int before_name_rule(struct grammar_builder *builder, const char *marker);
int after_name_rule(struct grammar_builder *builder, const char *marker, const char *name);

bool tool_is_strict(const cJSON *function);

/* Fills `values`. Returns the rule for any arguments that can be read as JSON. */
int free_arguments_rule(struct grammar_builder *builder);
/* Arguments that follow the tool's schema. GBNF_NEVER if that cannot be enforced, with a fault if
 * the tool is strict. */
int schema_arguments_rule(struct grammar_builder *builder, const cJSON *function);
/* Tagged arguments and the tail, with closing markers left out or inside a value. GBNF_NEVER if the
 * format has no such slips. */
int slipping_arguments_rule(struct grammar_builder *builder);

struct calls_rules {
    int whole;
    /* May also lack its last tag, since no grammar matches the token that ends a turn. */
    int last;
    bool repeats; /* the turn may hold more calls */
};

struct calls_rules calls_rules(struct grammar_builder *builder);

/* Whether a turn is a row of messages, each with a header that says what it is. */
bool text_has_messages(const struct grammar_builder *builder);
/* Any text, in which whatever starts a call starts a valid one. */
int text_or_calls_rule(struct grammar_builder *builder, struct calls_rules calls);

#endif
