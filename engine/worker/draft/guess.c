/* Turns a model's logits into guesses, on the threads that sample. */
#include <math.h>
#include <string.h>

#include "engine/worker/draft/source.h"

struct guessing {
    const struct draft_target *target;
    struct draft_part *parts;
    int32_t depth, vocabulary;
};

static void guess_one(void *data, size_t slot, size_t member)
{
    const struct guessing *guessing = data;
    struct draft_part *part = &guessing->parts[slot];
    struct sampler_scratch *scratch = &guessing->target->scratches[member];
    float *row = part->logits;
    if (!row)
        return;
    part->logits = NULL;
    /* Two vocabularies may be padded to different sizes. */
    if (guessing->vocabulary < scratch->vocabulary) {
        row = memcpy(scratch->row, row, (size_t)guessing->vocabulary * sizeof *row);
        for (int32_t token = guessing->vocabulary; token < scratch->vocabulary; token++)
            row[token] = -INFINITY;
    }
    const struct draft_sequence *sequence = &part->sequence;
    sequence->guess(sequence->owner, sequence->run->count + guessing->depth, row, scratch);
}

void draft_guess_all(const struct draft_target *target, struct draft_part *parts, int32_t depth,
                     int32_t vocabulary)
{
    size_t slots = (size_t)target->cache->slot_count, rows = 0;
    for (size_t slot = 0; slot < slots; slot++)
        rows += parts[slot].logits != NULL;
    if (rows)
        thread_pool_run(target->pool, guess_one,
                        &(struct guessing){target, parts, depth, vocabulary}, slots,
                        MIN(rows - 1, rows * (size_t)vocabulary / SAMPLER_LOGITS_PER_HELPER));
}
