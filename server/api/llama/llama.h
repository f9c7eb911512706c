/* llama-server's own routes. */
#ifndef SERVER_API_LLAMA_LLAMA_H
#define SERVER_API_LLAMA_LLAMA_H

#include "server/inference/dialect.h"

extern const struct dialect LLAMA_CHAT;
extern const struct dialect LLAMA_COMPLETION;
extern const struct dialect LLAMA_INFILL;
extern const struct dialect LLAMA_TOKENIZE;
extern const struct dialect LLAMA_DETOKENIZE;
extern const struct dialect LLAMA_APPLY_TEMPLATE;
extern const struct dialect LLAMA_INPUT_TOKENS;
extern const struct dialect LLAMA_EMBEDDING;

/* OpenAI's chat request, in which a last message of the assistant's is continued. */
void llama_chat_parse(const struct fields *body, struct inference *request);
/* {"prompt": TEXT} from answer->prepared, or NULL. */
cJSON *llama_describe_prompt(const struct answer *answer);

problem_envelope llama_envelope;

void handle_llama_props(struct exchange *exchange);
void handle_llama_load(struct exchange *exchange);
void handle_llama_unload(struct exchange *exchange);

#endif
