/* Learns how a model writes its answers, by rendering made-up ones through its template and
 * comparing them. Calls count as understood only if such renderings are read back exactly. */
#ifndef SERVER_CHAT_LEARN_LEARN_H
#define SERVER_CHAT_LEARN_LEARN_H

#include "base/json.h"
#include "server/chat/syntax/syntax.h"

#define PROBE_END "</s>"

enum probe_cue {
    CUE_NONE,     /* the text ends with the last message */
    CUE_PLAIN,    /* it ends with the start of an answer */
    CUE_THINKING, /* and thinking is asked for */
};

struct subject {
    const char *source;
    bool single_calls; /* the template takes one call a message */
    /* Takes messages and tools as struct conversation has them, and PROBE_END for the token that
     * ends a text. Returns text for the caller to free, or NULL if the template refuses. */
    char *(*render)(void *owner, const cJSON *messages, const cJSON *tools, enum probe_cue cue);
    void *owner;
};

/* NULL when memory runs out. */
struct syntax *syntax_learn(const struct subject *subject);

#endif
