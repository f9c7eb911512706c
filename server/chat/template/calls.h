/* Tool calls and their results, in the form that a template takes. */
#ifndef SERVER_CHAT_TEMPLATE_CALLS_H
#define SERVER_CHAT_TEMPLATE_CALLS_H

#include "server/chat/template/turns.h"

/* Adds `calls` to the open assistant message, then the `result_count` tool messages that start at
 * `results`. `calls` may be NULL: a result that answers no call becomes the user's text. The
 * text of the next `note_count` messages joins the last result. */
void calls_add(struct turns *turns, const cJSON *calls, const cJSON *results, size_t result_count,
               size_t note_count);

#endif
