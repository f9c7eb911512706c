/* What requests say about reasoning, in every client's spelling. */
#ifndef SERVER_INFERENCE_THINKING_H
#define SERVER_INFERENCE_THINKING_H

#include "server/chat/template/facts.h"
#include "server/inference/request.h"

/* Reads the switches, efforts and budgets at the top of `body`, and chat_template_kwargs. `effort`
 * is `output_config.effort`, or NULL. Returns whether the request says anything of
 * thinking. */
bool inference_read_thinking(struct inference *request, const struct fields *body,
                             const char *effort);

/* Notes as ignored the switches and efforts that this template cannot heed. */
void inference_check_thinking(struct inference *request, const struct template_facts *facts);

#endif
