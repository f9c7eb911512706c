/* What clients are told about the models, whichever API they ask in. */
#ifndef SERVER_INFERENCE_MODEL_LIST_H
#define SERVER_INFERENCE_MODEL_LIST_H

#include "server/inference/live_config.h"

/* Zero-initialise it. */
struct model_list {
    /* Each has a spec and is listed. Those that generate are first, then by kind and by id. */
    struct catalog_entry *entries;
    size_t count;
    struct ticket *ticket; /* has the states */
};

/* Neither waits for a load or for a reading of the counters. Free the list either way. The second
 * leaves `entries` empty, for a caller that has its spec. */
int model_list_take(struct exchange *exchange, struct model_list *out, struct fault *fault);
int model_list_take_states(struct exchange *exchange, struct model_list *out, struct fault *fault);
void model_list_free(struct model_list *list);

/* Of any model, listed or not. Never NULL, and valid until the list is freed. */
const struct model_status *model_list_status(const struct model_list *list,
                                             const struct model_spec *spec);

/* "generate", "embed" or "rerank"; "external" for an engine whose files roomd does not read. */
const char *model_kind(const struct model_spec *spec);

/* An array of Ollama's words: completion, tools, thinking, insert, vision, audio and embedding, and
 * our own "rerank". `chat` is from model_template_describe, or NULL. */
cJSON *model_capabilities(const struct model_spec *spec, const cJSON *chat);

#endif
