/* Plays a model's words through a dialect, as a running request does. */
#ifndef TESTS_SUPPORT_REPLAY_H
#define TESTS_SUPPORT_REPLAY_H

#include "server/inference/dialect.h"

/* Appends the answer to `body`, streamed if that asks for it, in which every choice says `pieces`
 * (one token each; NULL ends them). `template` picks the format of reasoning and tool calls. */
int replay(const struct dialect *dialect, const cJSON *body, const char *template,
           const char *const *pieces, struct buf *out, struct fault *fault);

#endif
