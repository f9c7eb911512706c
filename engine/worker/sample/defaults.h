/* The sampling parameters of a job that does not set them. */
#ifndef ENGINE_WORKER_SAMPLE_DEFAULTS_H
#define ENGINE_WORKER_SAMPLE_DEFAULTS_H

#include <llama.h>

#include "base/sampling.h"

/* The GGUF's, then the usual ones: no field is left unset. */
struct sampling sampling_defaults(const struct llama_model *model);

#endif
