#include "engine/worker/generate/resume_points.h"

#include "engine/worker/kv/checkpoints.h"

/* All in tokens. A point costs a copy of the state, and ends a step early. On a MoE model that
 * takes as long as a few hundred tokens, so one must spare more than that, or be likely to. */
enum {
    MARKER_SPAN = 4,      /* control tokens this close together are one boundary */
    ANSWER_OPENING = 32,  /* the most that a template writes after the last message */
    TAIL_LEAST = 32,      /* of new tokens, for a point at the prompt's end */
    NEAR_HELD = 16,       /* a boundary this soon after the held cells moves back to them */
    LEAST_GAP = 64,       /* between points at boundaries */
    HISTORY_GAP = 2048,   /* between points near the end of a long history */
    DOCUMENT_LEAST = 512, /* a message this long may end in a question about the rest */
    QUESTION_MOST = 512,
};

struct search {
    const struct token_run *run;
    const struct vocab *vocab;
    struct resume_start start;
    int32_t latest; /* point or checkpoint */
    struct resume_points points;
};

static bool is_control(const struct search *search, int32_t index)
{
    llama_token token = search->run->tokens[index];
    return token != TOKEN_RUN_MEDIA && vocab_is_control(search->vocab, token);
}

/* Whether a message's text ends here. What follows depends on the next message's role. */
static bool is_boundary(const struct search *search, int32_t index)
{
    if (!is_control(search, index))
        return false;
    for (int32_t i = MAX(index - MARKER_SPAN, 0); i < index; i++)
        if (is_control(search, i))
            return false;
    return true;
}

/* The last one in [first, end), or 0. */
static int32_t last_boundary(const struct search *search, int32_t first, int32_t end)
{
    for (int32_t i = end - 1; i >= MAX(first, 1); i--)
        if (is_boundary(search, i))
            return i;
    return 0;
}

static void add(struct search *search, int32_t count)
{
    count = token_run_edge(search->run, count);
    if (count > search->latest && count >= search->start.held)
        search->latest = search->points.counts[search->points.count++] = count;
}

/* The last message may be edited. Before it, points thin out from both ends: early messages are
 * shared between chats, and late ones are rewritten. */
static void add_boundaries(struct search *search, int32_t tail)
{
    int32_t held = search->start.held, last = last_boundary(search, held - MARKER_SPAN, tail);
    for (int32_t i = MAX(held - MARKER_SPAN, 1); i <= last; i++) {
        if (!is_boundary(search, i))
            continue;
        int32_t count = held && i < held + NEAR_HELD ? held : i;
        int32_t gap = i < last ? MIN(search->latest, MAX(HISTORY_GAP, tail - i)) : 0;
        /* The last message, its question and the tail keep their places. */
        if (count - search->latest >= MAX(gap, LEAST_GAP) &&
            (i == last || search->points.count < RESUME_POINTS_MAX - 3))
            add(search, count);
    }
    int32_t message = tail - MAX(last, held);
    if (message >= DOCUMENT_LEAST)
        add(search, tail - MIN(QUESTION_MOST, message / 2));
}

/* Before the tokens that open the answer, which the next turn may write differently. Where it did
 * not last time, the one token after the point goes with the answers, and costs no pass of its own.
 */
static int32_t find_tail(const struct search *search)
{
    int32_t end = search->start.prompt_count;
    if (search->start.kind == RESUME_EXTENDS)
        return end - 1;
    int32_t answer = last_boundary(search, end - ANSWER_OPENING, end);
    return MAX(MIN(answer ? answer : end, end - CHECKPOINT_TAIL_TOKENS), 0);
}

/* Another question may follow the same pictures, and they are dear to encode again. */
static void insert_media_end(struct search *search)
{
    struct resume_points *points = &search->points;
    int32_t end = token_run_text_start(search->run);
    if (end <= search->start.held || end >= search->start.prompt_count ||
        points->count == RESUME_POINTS_MAX || resume_points_next(points, end - 1) == end)
        return;
    int32_t at = points->count++;
    for (; at && points->counts[at - 1] > end; at--)
        points->counts[at] = points->counts[at - 1];
    points->counts[at] = end;
}

struct resume_points resume_points_find(const struct token_run *run, const struct vocab *vocab,
                                        struct resume_start start)
{
    bool opens = start.kind == RESUME_OPENS;
    struct search search = {run, vocab, start, start.checkpoint, {.anchors = opens}};
    int32_t tail = token_run_edge(run, find_tail(&search));
    if (opens)
        add_boundaries(&search, tail);
    if (tail - MAX(start.held, search.latest) >= TAIL_LEAST)
        add(&search, tail);
    insert_media_end(&search);
    return search.points;
}

int32_t resume_points_next(const struct resume_points *points, int32_t held)
{
    for (int32_t i = 0; i < points->count; i++)
        if (points->counts[i] > held)
            return points->counts[i];
    return 0;
}
