/* llama-server's fields `grammar` and `json_schema`, which every route that samples takes. */
#ifndef SERVER_INFERENCE_OWN_GRAMMAR_H
#define SERVER_INFERENCE_OWN_GRAMMAR_H

#include "server/inference/request.h"

/* The optional schema `name`, as llama-server and Ollama read its top: an unknown `type` is
 * refused, and `properties` or `items` imply one. Either would otherwise leave the whole answer
 * free. It lives as long as the request. */
const cJSON *own_grammar_read_schema(struct inference *request, const struct fields *fields,
                                     const char *name);
/* A grammar is compiled once here, so that a bad one is refused before a model is loaded. */
void own_grammar_read(struct inference *request, const struct fields *fields);
/* After the whole request is read. Refuses what else would shape the answer, and turns a schema
 * into a chat's format or a completion's grammar. */
void own_grammar_settle(struct inference *request, const struct fields *body);

#endif
