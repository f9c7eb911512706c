#include "server/inference/job_progress.h"

#include "server/records/records.h"

enum {
    MISS_LEAST_TOKENS = 32, /* a prompt with fewer to compute needs no explanation */
    /* An earlier prompt may be cached whole and still match a little short of its end, where a
     * token is cut differently. */
    EARLIER_SLACK_BYTES = 32,
};

/* The engine knows only what it still has. The records also know what it has lost. */
static void find_lost_earlier(const struct job_progress *progress, uint32_t shared_bytes,
                              struct cache_miss *miss)
{
    const struct prompt_map *map = &progress->map;
    size_t first = 0;
    while (first < map->print_count &&
           map->prints[first].size_bytes <= (size_t)shared_bytes + EARLIER_SLACK_BYTES)
        first++;
    if (first < map->print_count)
        records_find_earlier(progress->record, map->prints + first, map->print_count - first,
                             miss->earlier_id);
}

static struct cache_miss judge_cache(const struct job_progress *progress,
                                     const struct engine_event *event)
{
    static const enum miss_cause CAUSES[ENGINE_KINSHIP_COUNT] = {
        [ENGINE_KINSHIP_NONE] = MISS_EMPTY,
        [ENGINE_KINSHIP_PARTS] = MISS_CHANGED,
        [ENGINE_KINSHIP_TRIMMED] = MISS_EVICTED,
        [ENGINE_KINSHIP_CONTINUES] = MISS_NO_RESUME_POINT,
    };
    const struct engine_nearest *nearest = &event->started.nearest;
    struct cache_miss miss = {.cause = CAUSES[nearest->kinship],
                              .place.offset_bytes = -1,
                              .shared_tokens = nearest->shared_tokens,
                              .cached_tokens = event->started.cached_tokens,
                              .on_disk = nearest->on_disk};
    if (event->started.prompt_tokens - miss.cached_tokens < MISS_LEAST_TOKENS)
        return (struct cache_miss){.cause = MISS_NONE};
    if (miss.cause != MISS_EMPTY)
        miss.place = prompt_map_find(&progress->map, event->started.shared_bytes);
    find_lost_earlier(progress, event->started.shared_bytes, &miss);
    if (*miss.earlier_id)
        miss.cause = MISS_EVICTED;
    if (miss.cause == MISS_NO_RESUME_POINT &&
        miss.shared_tokens - miss.cached_tokens < MISS_RESUME_LEAST_TOKENS)
        return (struct cache_miss){.cause = MISS_NONE};
    return miss;
}

/* With several results, the first to answer ends the time of the prompt. */
static void enter(struct job_progress *progress, enum engine_activity activity, int64_t at_us)
{
    const struct prompt_map *map = &progress->map;
    progress->answering |= activity == ENGINE_ACTIVITY_ANSWERS;
    if (progress->answering && map->print_count)
        progress->record->print = map->prints[map->print_count - 1];
    enum phase work = progress->answering ? PHASE_ANSWER : PHASE_PROMPT;
    record_enter_at(progress->record, activity == ENGINE_ACTIVITY_WAITS ? PHASE_SLOT : work, at_us);
}

static void recount(int64_t *total, int32_t *counted, int32_t count)
{
    *total += count - *counted;
    *counted = count;
}

static void note_finish(struct job_progress *progress, const struct engine_event *event,
                        const struct answer *answer)
{
    static const char *const REASONS[ENGINE_FINISH_COUNT] = {[ENGINE_FINISH_END] = "end",
                                                             [ENGINE_FINISH_STOP] = "stop",
                                                             [ENGINE_FINISH_LENGTH] = "length"};
    struct record *record = progress->record;
    recount(&record->generated_tokens, &progress->generated_tokens[event->index],
            event->finish.generated_tokens);
    record->finish = REASONS[event->finish.reason];
    if (answer->finished_count + 1 == answer->choice_count)
        record_enter_at(record, PHASE_SENDING, event->at_us);
}

static void note_result(struct job_progress *progress, const struct engine_event *event,
                        const struct answer *answer)
{
    struct record *record = progress->record;
    /* A prompt counts once, however many choices share it. */
    bool leads = event->index % answer->request->job.choices == 0;
    if (event->kind == ENGINE_EVENT_STARTED) {
        enter(progress, ENGINE_ACTIVITY_READS, event->at_us);
        record->cached_tokens += leads ? event->started.cached_tokens : 0;
        if (!event->index)
            record->miss = judge_cache(progress, event);
    } else if (event->kind == ENGINE_EVENT_PROGRESS) {
        enter(progress, event->progress.activity, event->at_us);
        if (leads)
            recount(&record->prefilled_tokens, &progress->prefilled_tokens[event->index],
                    event->progress.prefilled_tokens);
    } else if (event->kind == ENGINE_EVENT_TEXT) {
        recount(&record->generated_tokens, &progress->generated_tokens[event->index],
                event->text.generated_tokens);
    } else if (event->kind == ENGINE_EVENT_FINISH) {
        note_finish(progress, event, answer);
    }
}

void job_progress_note(struct job_progress *progress, const struct engine_event *event,
                       struct answer *answer)
{
    struct record *record = progress->record;
    enum engine_task task = answer->request->job.task;
    bool makes_vectors = task == ENGINE_TASK_EMBED || task == ENGINE_TASK_RERANK;
    if (event->kind == ENGINE_EVENT_ACCEPTED) {
        record->prompt_tokens = event->prompt_tokens;
        if (makes_vectors || task == ENGINE_TASK_GENERATE)
            record_enter_at(record, PHASE_SLOT, event->at_us);
    } else if (event->kind == ENGINE_EVENT_DONE) {
        if (makes_vectors)
            record->prefilled_tokens = record->prompt_tokens;
        record_enter(record, PHASE_SENDING);
    } else if (event->index < ENGINE_CHOICES_MAX) {
        note_result(progress, event, answer);
    }
    if (record->phase != PHASE_SENDING)
        return;
    struct record_times times = record_times(record);
    answer->queue_ms = times.queue_ms;
    answer->load_ms = times.load_ms;
    answer->prefill_ms = times.prompt_ms;
    answer->generate_ms = times.predicted_ms;
    answer->total_ms = times.queue_ms + times.load_ms + times.prompt_ms + times.predicted_ms;
}
