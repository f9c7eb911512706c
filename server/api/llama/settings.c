#include "server/api/llama/settings.h"

#include <math.h>

cJSON *llama_describe_settings(struct sampling sampling, int32_t max_tokens, uint64_t seed)
{
    cJSON *settings = cJSON_CreateObject();
    json_add_int(settings, "n_predict", max_tokens);
    json_add_int(settings, "max_tokens", max_tokens);
    cJSON_AddNumberToObject(settings, "seed", (double)seed);
    for (size_t i = 0; i < sampling_parameter_count; i++) {
        double value = *sampling_field(&sampling, &sampling_parameters[i]);
        if (!isnan(value))
            cJSON_AddNumberToObject(settings, sampling_parameters[i].name, value);
    }
    return settings;
}
