/* Lets the learner render its probes as requests are rendered. */
#ifndef SERVER_CHAT_TEMPLATE_LEARNING_H
#define SERVER_CHAT_TEMPLATE_LEARNING_H

#include "server/chat/template/cache.h"

/* Reads all of `known` but its syntax. `kwargs` is NULL, or more variables for the template. Fails
 * only when memory runs out. */
struct syntax *template_learn(const struct known_template *known, const cJSON *kwargs,
                              struct fault *fault);

#endif
