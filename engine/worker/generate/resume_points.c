#include "engine/worker/generate/resume_points.h"

#include "engine/worker/kv/checkpoints.h"

/* All in tokens. A point costs a copy of the state, and ends a step early. On a MoE model that
 * takes as long as a few hundred tokens, so one must spare more than that, or be likely to. */
enum {
    MARKER_SPAN = 4,       /* control tokens this close together are one boundary */
    ANSWER_OPENING = 32,   /* the most that a template writes after the last message */
    TAIL_LEAST = 32,       /* of new tokens, for a point at the prompt's end */
    NEAR_HELD = 16,        /* a boundary this soon after the held cells moves back to them */
    LEAST_GAP = 64,        /* between points at boundaries */
    HISTORY_GAP = 2048,    /* between points near the end of a long history */
    DOCUMENT_LEAST = 512,  /* a message this long may end in a question about the rest */
    PREAMBLE_LEAST = 1024, /* and an earlier one this long, in a date or a folder */
    ENDING_MOST = 512,     /* of such a question or line */
    /* A multiple of every usual micro-batch, so that points this far apart add none. */
    STRIDE = 2048,
    KEPT_PLACES = 4, /* for the task, the last message, its question and the tail */
};

struct search {
    const struct token_run *run;
    const struct vocab *vocab;
    struct resume_start start;
    int32_t latest;   /* point or checkpoint */
    int32_t task_end; /* a control token, or 0 */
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

/* The first in [first, end), or 0. A task of one word ends too soon for a boundary. */
static int32_t first_control(const struct search *search, int32_t first, int32_t end)
{
    for (int32_t i = first; i < end; i++)
        if (is_control(search, i))
            return i;
    return 0;
}

static void add(struct search *search, int32_t count, bool anchor)
{
    count = token_run_edge(search->run, count);
    if (count <= search->latest || count < search->start.held)
        return;
    /* The user's next message returns to the task, past all of its turns. */
    bool is_turn = search->task_end && count > search->task_end;
    search->points.anchors[search->points.count] = anchor && !is_turn;
    search->latest = search->points.counts[search->points.count++] = count;
}

/* For one more point within a message, the one just before its end, and that at its end. */
static bool has_room(const struct search *search)
{
    return search->points.count + 3 + KEPT_PLACES <= RESUME_POINTS_MAX;
}

/* A message may end otherwise next time, so its points double their distance from its end. Only
 * the nearest costs a micro-batch. That is for the last message, and for one that is most of the
 * prompt so far, as a system prompt is. */
static void add_within(struct search *search, int32_t first, int32_t end, bool is_last)
{
    int32_t length = end - MAX(first, search->start.held), back = STRIDE;
    while (back < length / 2)
        back *= 2;
    for (; back >= STRIDE && has_room(search); back /= 2)
        if (length - back >= DOCUMENT_LEAST)
            add(search, end - back, false);
    if (is_last ? length >= DOCUMENT_LEAST : length >= MAX(PREAMBLE_LEAST, end / 2))
        add(search, end - MIN(ENDING_MOST, length / 2), true);
}

/* The last message may be edited, and the task's turns rewritten. Elsewhere, points thin out from
 * both ends: early messages are shared between chats, and late ones are rewritten. */
static void add_boundaries(struct search *search, int32_t tail)
{
    int32_t held = search->start.held, last = last_boundary(search, held - MARKER_SPAN, tail);
    int32_t previous = 0;
    for (int32_t i = MAX(held - MARKER_SPAN, 1); i <= last; i++) {
        if (!is_boundary(search, i) && i != search->task_end)
            continue;
        int32_t count = held && i < held + NEAR_HELD ? held : i;
        bool needed = i == last || i == search->task_end;
        int32_t gap = needed ? 0 : MIN(search->latest, MAX(HISTORY_GAP, tail - i));
        if (count - search->latest >= MAX(gap, LEAST_GAP) && (needed || has_room(search))) {
            if (has_room(search))
                add_within(search, previous, count, false);
            add(search, count, true);
        }
        previous = i;
    }
    add_within(search, last, tail, true);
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
    for (; at && points->counts[at - 1] > end; at--) {
        points->counts[at] = points->counts[at - 1];
        points->anchors[at] = points->anchors[at - 1];
    }
    points->counts[at] = end;
    points->anchors[at] = search->start.kind == RESUME_OPENS;
}

struct resume_points resume_points_find(const struct token_run *run, const struct vocab *vocab,
                                        struct resume_start start)
{
    bool opens = start.kind == RESUME_OPENS;
    struct search search = {run, vocab, start, start.checkpoint, 0, {.count = 0}};
    int32_t tail = token_run_edge(run, find_tail(&search));
    if (start.task_end)
        search.task_end = first_control(&search, start.task_end, tail);
    if (opens)
        add_boundaries(&search, tail);
    if (tail - MAX(start.held, search.latest) >= TAIL_LEAST)
        add(&search, tail, opens);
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

bool resume_points_is_anchor(const struct resume_points *points, int32_t count)
{
    for (int32_t i = 0; i < points->count; i++)
        if (points->counts[i] == count)
            return points->anchors[i];
    return false;
}
