#include "engine/worker/generate/media_rows.h"

/* The first span that has cells at or after `held`, or span_count. */
static int32_t next_span(const struct token_run *run, int32_t held)
{
    int32_t index = run->span_count;
    while (index && run->spans[index - 1].first + run->spans[index - 1].count > held)
        index--;
    return index;
}

static bool is_whole(const struct sequence *sequence, int32_t span)
{
    const struct prompt_media *media = &sequence->job->media;
    return media->rows && prompt_media_source(media, span)->whole;
}

int32_t media_rows_reach(const struct sequence *sequence, int32_t held)
{
    const struct token_run *run = &sequence->run;
    int32_t index = next_span(run, held);
    while (index < run->span_count && run->rows[index] && !is_whole(sequence, index))
        index++;
    return index < run->span_count ? MAX(run->spans[index].first, held) : run->count;
}

int32_t media_rows_whole(const struct sequence *sequence, int32_t held)
{
    const struct token_run *run = &sequence->run;
    int32_t index = next_span(run, held);
    if (index == run->span_count || run->spans[index].first != held || !run->rows[index])
        return 0;
    return is_whole(sequence, index) ? run->spans[index].count : 0;
}

static bool is_cancelled(void *job)
{
    return job_is_over(job);
}

struct wanted_rows {
    struct sequence *sequence;
    int32_t span;
    int progress; /* 2: its rows are there; 1: its picture has been cut into chunks */
};

/* Work that has begun is finished first, and otherwise the oldest request goes first. */
static struct wanted_rows choose(const struct scheduler *scheduler, int32_t ahead_tokens)
{
    const struct projector *projector = scheduler->rules->media.projector;
    struct wanted_rows best = {0};
    for (int32_t slot = 0; slot < scheduler->cache->slot_count; slot++) {
        struct sequence *sequence = scheduler->running[slot];
        if (!sequence || sequence->stalled_since_ms || sequence->failure.kind)
            continue;
        int32_t held = scheduler->cache->slots[slot].run.count;
        int32_t index = next_span(&sequence->run, held);
        if (index == sequence->run.span_count)
            continue;
        const struct media_span *span = &sequence->run.spans[index];
        if (span->first - held >= ahead_tokens)
            continue;
        int progress = projector_rows(projector, span) ? 2 : projector_has_chunks(projector, span);
        if (!best.sequence || progress > best.progress ||
            (progress == best.progress && sequence->order < best.sequence->order))
            best = (struct wanted_rows){sequence, index, progress};
    }
    return best;
}

void media_rows_prepare(struct scheduler *scheduler, int32_t ahead_tokens)
{
    struct projector *projector = scheduler->rules->media.projector;
    if (!projector)
        return;
    struct wanted_rows next = choose(scheduler, ahead_tokens);
    if (next.sequence && next.progress < 2) {
        struct job *job = next.sequence->job;
        struct encoding encoding = {&next.sequence->run.spans[next.span],
                                    prompt_media_source(&job->media, next.span)->media,
                                    is_cancelled, job};
        projector_encode(projector, &encoding, &next.sequence->failure);
    }
    for (int32_t slot = 0; slot < scheduler->cache->slot_count; slot++) {
        const struct sequence *sequence = scheduler->running[slot];
        for (int32_t i = 0; sequence && i < sequence->run.span_count; i++)
            sequence->job->media.rows[i] = projector_rows(projector, &sequence->run.spans[i]);
    }
}
