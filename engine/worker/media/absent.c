/* Built in place of the rest of this folder, where libmtmd is missing or too old. No projector ever
 * opens then, so nothing can call the functions that take one. */
#include <stdlib.h>

#include "engine/worker/media/projector.h"

static int refuse(struct fault *fault)
{
    return fault_set(fault, FAULT_BAD_FILE,
                     "roomd was built with a llama.cpp whose libmtmd is missing or too old");
}

int projector_plan(const struct load *load, const struct llama_model *model,
                   const struct llama_context_params *params, struct projector_sizes *sizes,
                   struct engine_plan_step *step, struct fault *fault)
{
    (void)load, (void)model, (void)params, (void)sizes, (void)step;
    return refuse(fault);
}

struct projector *projector_open(const struct load *load, const struct llama_context *context,
                                 void (*note_work)(void), struct fault *fault)
{
    (void)load, (void)context, (void)note_work;
    refuse(fault);
    return NULL;
}

void projector_free(struct projector *projector)
{
    (void)projector;
}

int projector_add(struct projector *projector, const struct engine_media *media,
                  struct token_sink *sink, struct media_spans *out, struct fault *fault)
{
    (void)projector, (void)media, (void)sink, (void)out, (void)fault;
    abort();
}

const float *projector_rows(const struct projector *projector, const struct media_span *span)
{
    (void)projector, (void)span;
    abort();
}

bool projector_has_chunks(const struct projector *projector, const struct media_span *span)
{
    (void)projector, (void)span;
    abort();
}

int projector_encode(struct projector *projector, const struct encoding *encoding,
                     struct fault *fault)
{
    (void)projector, (void)encoding, (void)fault;
    abort();
}
