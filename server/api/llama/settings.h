/* Settings of generation under llama-server's names, for its answers and for /props. */
#ifndef SERVER_API_LLAMA_SETTINGS_H
#define SERVER_API_LLAMA_SETTINGS_H

#include "base/json.h"
#include "base/sampling.h"

#define LLAMA_RANDOM_SEED UINT32_MAX

/* Leaves out the parameters that are unset. The caller owns the object. */
cJSON *llama_describe_settings(struct sampling sampling, int32_t max_tokens, uint64_t seed);

#endif
