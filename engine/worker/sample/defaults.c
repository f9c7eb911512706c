#include "engine/worker/sample/defaults.h"

#include <math.h>
#include <stdlib.h>

static double meta_number(const struct llama_model *model, const char *key)
{
    char text[64];
    return llama_model_meta_val_str(model, key, text, sizeof text) > 0 ? strtod(text, NULL) : NAN;
}

static void fill(double *value, double fallback)
{
    if (isnan(*value))
        *value = fallback;
}

void sampling_fill(struct engine_sampling *sampling, const struct engine_sampling *defaults)
{
    fill(&sampling->temperature, defaults->temperature);
    fill(&sampling->top_k, defaults->top_k);
    fill(&sampling->top_p, defaults->top_p);
    fill(&sampling->min_p, defaults->min_p);
    fill(&sampling->repeat_penalty, defaults->repeat_penalty);
    fill(&sampling->repeat_last_n, defaults->repeat_last_n);
    fill(&sampling->presence_penalty, defaults->presence_penalty);
    fill(&sampling->frequency_penalty, defaults->frequency_penalty);
}

struct engine_sampling sampling_defaults(const struct llama_model *model,
                                         const struct engine_options *options)
{
    static const struct engine_sampling usual = {
        .temperature = 0.8,
        .top_k = 40,
        .top_p = 0.95,
        .min_p = 0.05,
        .repeat_penalty = 1,
        .repeat_last_n = 64,
    };
    struct engine_sampling stated = {
        .temperature = meta_number(model, "general.sampling.temp"),
        .top_k = meta_number(model, "general.sampling.top_k"),
        .top_p = meta_number(model, "general.sampling.top_p"),
        .min_p = meta_number(model, "general.sampling.min_p"),
        .repeat_penalty = meta_number(model, "general.sampling.penalty_repeat"),
        .repeat_last_n = meta_number(model, "general.sampling.penalty_last_n"),
        .presence_penalty = NAN,
        .frequency_penalty = NAN,
    };
    struct engine_sampling sampling = options->sampling;
    sampling_fill(&sampling, &stated);
    sampling_fill(&sampling, &usual);
    return sampling;
}
