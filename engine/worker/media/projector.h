/* A model's projector, which turns pictures and sounds into rows of embeddings, through libmtmd. A
 * file is cut into chunks, and only a chunk whose cells are not in the cache is ever encoded. */
#ifndef ENGINE_WORKER_MEDIA_PROJECTOR_H
#define ENGINE_WORKER_MEDIA_PROJECTOR_H

#include "base/units.h"
#include "engine/worker/text/token_run.h"
#include "engine/worker/text/tokenizer.h"

/* What the job queue may hold beyond its usual ceiling: a job keeps its files while it runs. */
#define PROJECTOR_QUEUED_BYTES (64 * MIB)

struct load;
struct projector;

/* Adds the projector of load->options to a step's parts and total, for the largest picture that
 * will be accepted. FAULT_BAD_FILE if libmtmd cannot use the file, which is also when
 * projector_open fails with it. `sizes` starts zeroed, and spares later steps the dry runs. */
struct projector_sizes {
    bool known;
    int32_t most_tokens;
    struct need compute;
};
int projector_plan(const struct load *load, const struct llama_model *model,
                   const struct llama_context_params *params, struct projector_sizes *sizes,
                   struct engine_plan_step *step, struct fault *fault);

/* Borrows its arguments. FAULT_BAD_FILE or FAULT_NO_ROOM. */
struct projector *projector_open(const struct load *load, const struct llama_context *context,
                                 void (*note_work)(void), struct fault *fault);
/* Accepts NULL. */
void projector_free(struct projector *projector);

/* What a job keeps for each span of its prompt. */
struct media_source {
    const struct engine_media *media;
    bool whole; /* its cells attend to each other, so they need a micro-batch of their own */
};

struct media_spans {
    struct buf spans;   /* of struct media_span */
    struct buf sources; /* of struct media_source */
};

/* Any thread. Adds the cells of `media`, with the model's own tokens around them. If the sink keeps
 * them, it makes sure that the file decodes, and appends to `out`. After FAULT_INVALID, whose
 * message is a reason that starts with "it", nothing has been added. */
int projector_add(struct projector *projector, const struct engine_media *media,
                  struct token_sink *sink, struct media_spans *out, struct fault *fault);

/* The rest is for the engine thread. The projector holds the rows of one span at a time. */

/* Those rows, or NULL if it holds another span's. */
const float *projector_rows(const struct projector *projector, const struct media_span *span);
/* Whether the span belongs to the picture that was last cut into chunks. */
bool projector_has_chunks(const struct projector *projector, const struct media_span *span);

struct encoding {
    const struct media_span *span;
    const struct engine_media *media;
    bool (*cancelled)(void *data); /* asked every few layers */
    void *data;
};
int projector_encode(struct projector *projector, const struct encoding *encoding,
                     struct fault *fault);

#endif
