/* OpenAI's routes, and what their dialects have in common. */
#ifndef SERVER_API_OPENAI_OPENAI_H
#define SERVER_API_OPENAI_OPENAI_H

#include "server/inference/dialect.h"

extern const struct dialect OPENAI_CHAT;
extern const struct dialect OPENAI_COMPLETIONS;
extern const struct dialect OPENAI_EMBEDDINGS;
extern const struct dialect RERANK;

void handle_model_list(struct exchange *exchange);
void handle_model(struct exchange *exchange);

/* For field_choice: the spellings of enum tool_choice and enum answer_format. */
extern const char *const OPENAI_TOOL_MODES[];
extern const char *const OPENAI_FORMATS[];

/* stream, stream_options, n, the token limit, stop and the sampling fields. */
void openai_read_options(const struct fields *body, struct inference *request);

/* The chat request, which is large enough for a file of its own. */
void openai_chat_parse(const struct fields *body, struct inference *request);

/* A chat's stream. Each choice opens with its role and `content`, which may be NULL. */
void openai_chat_open(struct answer *answer, const char *content, struct buf *out);
void openai_chat_progress(struct choice *choice, struct buf *out);
void openai_chat_part(struct answer *answer, const struct part *part, struct buf *out);
void openai_chat_finish(struct answer *answer, struct choice *choice, struct buf *out);
void openai_chat_end(struct answer *answer, struct buf *out);

/* The head and usage of an answer that generates no tokens. */
cJSON *openai_vector_list(const struct answer *answer);
/* truncate and truncate_prompt_tokens, for the routes that embed and rerank. */
void openai_read_truncation(const struct fields *body, struct inference *request);
/* A row of a choice's embedding, as an array of numbers or as base64. */
cJSON *openai_vector(const struct choice *choice, size_t row, bool base64);

/* llama-server's `timings`. */
void openai_add_timings(cJSON *body, const struct answer *answer);

/* llama-server's `prompt_progress`. */
void openai_add_progress(cJSON *body, const struct choice *choice);

/* What one route calls its answers. */
struct openai_names {
    const char *id_prefix, *whole, *chunk;
};

/* An unstreamed answer, with `describe` adding each choice's own members. */
cJSON *openai_whole(const struct answer *answer, const struct openai_names *names,
                    void (*describe)(const struct choice *choice, cJSON *entry));

/* Sends a chunk whose one choice is `entry`, after adding its index and finish reason. */
void openai_send_chunk(struct choice *choice, const struct openai_names *names, cJSON *entry,
                       bool finishes, struct buf *out);

/* Sends `prompt_progress` in a chunk with no choices, which clients know from the usage. */
void openai_send_progress(const struct choice *choice, const struct openai_names *names,
                          struct buf *out);
void openai_end(const struct answer *answer, const struct openai_names *names, struct buf *out);
void openai_heartbeat(struct answer *answer, struct buf *out);
void openai_fail(struct answer *answer, const struct problem *problem, struct buf *out);

#endif
