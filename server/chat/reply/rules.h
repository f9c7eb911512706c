/* What the parser and the grammar builder know about one request. */
#ifndef SERVER_CHAT_REPLY_RULES_H
#define SERVER_CHAT_REPLY_RULES_H

#include "server/chat/reply/reply.h"
#include "server/chat/syntax/description.h"

enum {
    RULES_TAG_MAX_BYTES = 64
};

struct reply_rules {
    const struct conversation *conversation;
    struct known_template *known;
    struct syntax *own_syntax; /* NULL, or learnt anew with this request's variables */

    struct reading reading;
    struct reasoning_format reasoning;
    char open_tag[RULES_TAG_MAX_BYTES], close_tag[RULES_TAG_MAX_BYTES]; /* if the prompt's own */
    bool reasoning_allowed; /* the model is known to reason, and may still start to */

    char *grammar;
    const char *grammar_after;
    bool show_control;
};

/* Sets `grammar` and `grammar_after`, if the request needs them. */
int rules_build_grammar(struct reply_rules *rules, struct fault *fault);

#endif
