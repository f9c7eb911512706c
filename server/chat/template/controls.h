/* How a template is told whether and how hard to think, found by trying it. */
#ifndef SERVER_CHAT_TEMPLATE_CONTROLS_H
#define SERVER_CHAT_TEMPLATE_CONTROLS_H

#include "server/chat/jinja/jinja.h"
#include "server/chat/template/conversation.h"
#include "server/chat/template/effort.h"

enum {
    CONTROL_NAME_BYTES = 48,
    CONTROL_SWITCHES_MAX = 4,
};

struct thinking_switch {
    char variable[CONTROL_NAME_BYTES];
    const char *on, *off; /* NULL for true and false */
    bool inverted;        /* true turns thinking off */
};

/* Plain data. A name is "" where the template has no such control. */
struct controls {
    struct thinking_switch switches[CONTROL_SWITCHES_MAX];
    size_t switch_count;
    char off_command[CONTROL_NAME_BYTES];     /* a word in the system message, such as /no_think */
    char budget_variable[CONTROL_NAME_BYTES]; /* takes tokens; 0 turns thinking off */

    char effort_variable[CONTROL_NAME_BYTES];
    unsigned efforts, refused_efforts;
    const char *no_effort; /* its word for EFFORT_NONE */
};

/* Fails only when memory runs out. */
int controls_find(const struct jinja_template *template, const char *source, unsigned quirks,
                  struct controls *out, struct fault *fault);

/* The variable or command that turns thinking off, or NULL. */
const char *controls_switch_name(const struct controls *controls);

/* Restates the conversation's wishes about thinking in the template's own terms, in its
 * `template_kwargs` and `system_command`. Returns the new kwargs, which borrow from the old ones
 * and from `controls`, for the caller to delete; NULL if memory runs out. */
cJSON *controls_apply(const struct controls *controls, struct conversation *conversation);

#endif
