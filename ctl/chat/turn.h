/* One answer of a chat, printed while it arrives. */
#ifndef CTL_CHAT_TURN_H
#define CTL_CHAT_TURN_H

#include "base/http_client.h"

/* Asks `model` to answer `messages`, and appends the answer to them, if there is any. SIGINT ends
 * the answer early. Returns an exit code, and has said what went wrong. */
int turn_take(struct http_client *client, const char *model, cJSON *messages);

#endif
