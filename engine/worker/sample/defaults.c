#include "engine/worker/sample/defaults.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* NAN where the GGUF does not say. */
static double stated_value(const struct llama_model *model, const char *name)
{
    char key[64], text[64];
    (void)snprintf(key, sizeof key, "general.sampling.%s", name);
    return llama_model_meta_val_str(model, key, text, sizeof text) > 0 ? strtod(text, NULL) : NAN;
}

struct sampling sampling_defaults(const struct llama_model *model)
{
    struct sampling sampling = sampling_unset();
    for (size_t i = 0; i < sampling_parameter_count; i++) {
        const struct sampling_parameter *parameter = &sampling_parameters[i];
        double stated = parameter->gguf_key ? stated_value(model, parameter->gguf_key) : NAN;
        *sampling_field(&sampling, parameter) = isnan(stated) ? parameter->usual : stated;
    }
    return sampling;
}
