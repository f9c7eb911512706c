/* Ollama's routes, and what their files have in common. */
#ifndef SERVER_API_OLLAMA_OLLAMA_H
#define SERVER_API_OLLAMA_OLLAMA_H

#include "server/inference/dialect.h"

extern const struct dialect OLLAMA_CHAT;
extern const struct dialect OLLAMA_GENERATE;
extern const struct dialect OLLAMA_EMBED;
extern const struct dialect OLLAMA_EMBEDDINGS;

/* {"error": "message"}, with the other members of the error object beside it. */
problem_envelope ollama_envelope;

void handle_ollama_version(struct exchange *exchange);
void handle_ollama_tags(struct exchange *exchange);
void handle_ollama_ps(struct exchange *exchange);
void handle_ollama_show(struct exchange *exchange);
void handle_ollama_pull(struct exchange *exchange);

/* Each handles the request if it is of its kind, and otherwise leaves the exchange as it was. */

/* GET / from a program that is looking for Ollama. */
bool ollama_take_probe(struct exchange *exchange);
/* A request to one of the four dialects that has no input, and so loads or unloads its model. */
bool ollama_take_load(struct exchange *exchange);

/* ---- For this folder ---- */

void ollama_parse_chat(const struct fields *body, struct inference *request);
void ollama_parse_generate(const struct fields *body, struct inference *request);
/* `messages`, of a chat. */
void ollama_read_messages(const struct fields *body, struct inference *request);
/* Appends a message whose pictures are in the `images` of `owner`. Borrows both strings. */
cJSON *ollama_add_message(struct inference *request, const char *role, const char *text,
                          const struct fields *owner);
/* keep_alive and options.num_ctx. */
void ollama_read_load_wishes(const struct fields *body, struct inference *request);
/* Parses the body, and returns its `model`, or `name` as older clients have it. NULL on a fault. */
const char *ollama_read_model(struct exchange *exchange, struct fault *fault);

/* As RFC 3339 has it, `after_ms` from now or at a Unix time. */
void ollama_add_time_from_now(cJSON *object, const char *name, int64_t after_ms);
void ollama_add_time(cJSON *object, const char *name, int64_t unix_ms);
/* total_duration, load_duration and prompt_eval_count. */
void ollama_add_totals(cJSON *body, const struct answer *answer);
/* A line of a chat or of a generation, with no text yet. */
cJSON *ollama_create_line(const struct dialect *dialect, const char *model, bool done);

#endif
