/* The sampling parameters of a job that does not set them. */
#ifndef ENGINE_WORKER_SAMPLE_DEFAULTS_H
#define ENGINE_WORKER_SAMPLE_DEFAULTS_H

#include <llama.h>

#include "engine/protocol/model.h"

/* The model's settings, then the GGUF's, then ours: no field is left unset. */
struct engine_sampling sampling_defaults(const struct llama_model *model,
                                         const struct engine_options *options);

#endif
