/* The templates used most recently, parsed and examined. Thread-safe. */
#ifndef SERVER_CHAT_TEMPLATE_CACHE_H
#define SERVER_CHAT_TEMPLATE_CACHE_H

#include <sys/queue.h>

#include "server/chat/syntax/syntax.h"
#include "server/chat/template/controls.h"
#include "server/chat/template/quirks.h"

struct known_template {
    struct jinja_template *parsed;
    unsigned quirks;
    struct controls controls;
    struct syntax *syntax; /* how the model writes reasoning and calls */

    /* The cache's own. */
    TAILQ_ENTRY(known_template) link;
    unsigned holders;
    char source[];
};

/* Release the result, unless it is NULL. */
struct known_template *known_template_get(const char *source, struct fault *fault);
void known_template_release(struct known_template *known);

#endif
