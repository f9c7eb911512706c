/* Anthropic's Messages API. */
#ifndef SERVER_API_ANTHROPIC_MESSAGES_H
#define SERVER_API_ANTHROPIC_MESSAGES_H

#include "server/inference/dialect.h"

extern const struct dialect MESSAGES;
extern const struct dialect MESSAGES_COUNT_TOKENS;

/* {"type": "error", "error": {...}} */
problem_envelope messages_envelope;

/* What makes up the prompt: all that counting tokens needs. */
void messages_read_conversation(const struct fields *body, struct inference *request);

#endif
