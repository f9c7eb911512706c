/* What the parser and the grammar builder know about one request. */
#ifndef SERVER_CHAT_REPLY_RULES_H
#define SERVER_CHAT_REPLY_RULES_H

#include "server/chat/reply/formats.h"
#include "server/chat/reply/reply.h"

enum {
    RULES_MARKER_MAX_BYTES = 160,
    RULES_CONTROL_MAX_BYTES = 48,
    RULES_CONTROLS_MAX = 64, /* real templates have up to about 20 */
};

/* The ways in which a call can start. */
struct call_starts {
    char heads[FORMAT_HEADS_MAX][RULES_MARKER_MAX_BYTES];
    char envelope[RULES_MARKER_MAX_BYTES]; /* up to and with the object's brace, or "" */
};

struct reply_rules {
    const struct conversation *conversation;
    const struct reasoning_format *reasoning;
    bool reasoning_open;    /* the prompt ends inside reasoning */
    bool reasoning_allowed; /* the model is known to reason, and may still start to */

    const struct call_format *calls; /* NULL when the answer has none */
    struct call_starts first_call, next_call;
    char tail_start[RULES_MARKER_MAX_BYTES]; /* the tail's first line */

    /* The template's control tokens, which are dropped from the answer. */
    char controls[RULES_CONTROLS_MAX][RULES_CONTROL_MAX_BYTES];
    size_t control_count;
    bool starts_marker[256]; /* by first byte: all other text passes unexamined */

    char *grammar;
    const char *grammar_after;
    bool show_control;
};

/* The "function" object of the tool with this name, or NULL. */
const cJSON *rules_find_tool(const struct reply_rules *rules, const char *name, size_t name_bytes);

/* Sets `grammar` and `grammar_after`, if the request needs them. */
int rules_build_grammar(struct reply_rules *rules, struct fault *fault);

#endif
