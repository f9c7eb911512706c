#include "engine/worker/generate/prefill_size.h"

#include "base/util.h"

enum {
    /* A step with a prompt in it takes this many plain steps: streams keep moving, and the
     * prompt gives up at most about an eighth of its speed. */
    MIXED_STEP_RATIO = 8,
    /* With nobody decoding, a step only has to end in time for newcomers and cancellations. */
    LONE_STEP_US = 1000000,
    CHUNK_TOKENS = 16,
    /* Other work, such as a save, may pause running answers for a mixed step, within these. */
    PAUSE_LEAST_MS = 20,
    PAUSE_MOST_MS = 500,
};

int32_t prefill_size_tokens(const struct prefill_size *prefill, int32_t decoding)
{
    if (!decoding) {
        double ubatches =
            prefill->token_us ? LONE_STEP_US / prefill->token_us / prefill->ubatch_tokens : 1;
        ubatches = MIN(MAX(ubatches, 1), prefill->batch_tokens);
        return (int32_t)MIN((int64_t)ubatches * prefill->ubatch_tokens, prefill->batch_tokens);
    }
    double tokens = prefill->ubatch_tokens / 2.0;
    if (prefill->decode_us && prefill->token_us)
        tokens =
            MIN(MIXED_STEP_RATIO * prefill->decode_us / prefill->token_us, prefill->ubatch_tokens);
    int32_t prefill_tokens = (int32_t)tokens / CHUNK_TOKENS * CHUNK_TOKENS - decoding;
    return MIN(MAX(prefill_tokens, CHUNK_TOKENS), prefill->batch_tokens - decoding);
}

int32_t prefill_size_pause_ms(const struct prefill_size *prefill)
{
    double pause_ms = MAX(MIXED_STEP_RATIO * prefill->decode_us / 1000, PAUSE_LEAST_MS);
    return (int32_t)MIN(pause_ms, PAUSE_MOST_MS);
}

static void blend(double *average, double sample)
{
    *average = *average ? *average + (sample - *average) / 4 : sample;
}

void prefill_size_note(struct prefill_size *prefill, int32_t prefill_tokens, int64_t step_us)
{
    if (!prefill_tokens)
        blend(&prefill->decode_us, (double)step_us);
    else if (prefill_tokens >= CHUNK_TOKENS)
        blend(&prefill->token_us, (double)step_us / prefill_tokens);
}
