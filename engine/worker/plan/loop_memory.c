#include "engine/worker/plan/loop_memory.h"

#include "engine/worker/draft/ngram.h"
#include "engine/worker/jobs/event_writer.h"
#include "engine/worker/jobs/reader.h"
#include "engine/worker/llama/sizes.h"
#include "engine/worker/sample/sampler.h"
#include "engine/worker/text/token_run.h"

enum {
    THREAD_BYTES = 256 << 10,
};

int64_t loop_memory_bytes(const struct llama_model *model, const struct engine_options *options,
                          const struct llama_context_params *params)
{
    int32_t vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    int64_t row_bytes = (int64_t)sizeof(float) * vocabulary;
    int64_t common_bytes = JOB_READER_PLANNED_BYTES + EVENT_WRITER_PLANNED_BYTES;
    if (params->embeddings) {
        int64_t output_bytes = (int64_t)sizeof(float) * llama_model_n_embd_out(model);
#ifndef HAVE_LLAMA_N_OUTPUTS_MAX
        output_bytes += row_bytes; /* older versions keep logits that nothing reads */
#endif
        return common_bytes + output_bytes * params->n_batch;
    }
    int64_t sequence_tokens = params->n_ctx / (params->kv_unified ? 1 : params->n_seq_max);
    /* A slot's tokens are held by the cache and by its sequence. */
    int64_t token_bytes = (token_run_bytes((int32_t)sequence_tokens) +
                           (int64_t)sizeof(llama_token) * sequence_tokens) *
                          params->n_seq_max;
    int64_t thread_bytes = sampler_scratch_bytes(vocabulary) + THREAD_BYTES;
    common_bytes += (int64_t)GRAMMAR_PLACE_MAX_BYTES * params->n_seq_max;
    if (options->saving.state_dir)
        common_bytes += sizes_saving_bytes(model, params->type_k, sequence_tokens);
    if (options->max_draft)
        common_bytes += draft_ngram_ops.host_bytes(
            &(struct draft_sizes){.slot_count = (int32_t)params->n_seq_max});
    return common_bytes + token_bytes + row_bytes * sizes_outputs_max(model, options) +
           thread_bytes * sizes_sampling_threads(options, params->n_threads) +
           sizes_checkpoint_bytes(model, options);
}
