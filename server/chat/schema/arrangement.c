#include "server/chat/schema/arrangement.h"

/* A set costs about 80 bytes. The fuller the grammar, the fewer each list gets, so that a request
 * with many tools still fits. */
size_t arrangement_room(const struct gbnf *gbnf, size_t ordered_count)
{
    size_t sets = (size_t)1 << TRACKED_MAX;
    if (!gbnf_has_room(gbnf, 10))
        sets = gbnf_has_room(gbnf, 30) ? 32 : 4;
    size_t tracked = 0;
    while ((ordered_count + 1) << (tracked + 1) <= sets)
        tracked++;
    return tracked;
}

static bool may_end(const struct arrangement *list, size_t ordered, unsigned written)
{
    int64_t count = (list->lead != GBNF_NEVER) + (int64_t)ordered + __builtin_popcount(written);
    return ordered == list->ordered_count && (written & list->required) == list->required &&
           (count >= list->count.min || list->loose != GBNF_NEVER);
}

bool arrangement_may_be_empty(const struct arrangement *list)
{
    return list->lead == GBNF_NEVER && list->count.min == 0 && may_end(list, 0, 0);
}

static void add_entry(struct buf *body, int entry, int rest)
{
    if (rest == GBNF_NEVER)
        return;
    gbnf_or(body);
    buf_printf(body, "r%d r%d", entry, rest);
}

/* The next entry that is not loose, and all after it. `rests` holds what follows each set of
 * tracked entries, and is filled from the end: at `written` it is still the next ordered one's. */
static int next_rule(struct gbnf *gbnf, const struct arrangement *list, size_t ordered,
                     unsigned written, const int *rests)
{
    if ((list->lead != GBNF_NEVER) + (int64_t)ordered + __builtin_popcount(written) >=
            list->count.max &&
        list->count.max != GBNF_UNBOUNDED)
        return GBNF_NEVER;
    struct buf body = {0};
    if (ordered < list->ordered_count)
        add_entry(&body, list->ordered[ordered], rests[written]);
    for (size_t i = 0; i < list->tracked_count; i++)
        if (!(written >> i & 1))
            add_entry(&body, list->tracked[i], rests[written | 1U << i]);
    return gbnf_rule(gbnf, &body);
}

static int closing_rule(struct gbnf *gbnf, const struct arrangement *list, bool ends, int next)
{
    struct buf body = {0};
    if (ends)
        buf_puts(&body, "\"\"");
    add_entry(&body, list->comma, next);
    return gbnf_rule(gbnf, &body);
}

/* The loose entries that may stand in a row, less `written` of them, each after its comma. */
static int loose_run_rule(struct gbnf *gbnf, const struct arrangement *list, int64_t written)
{
    int64_t sure = (list->lead != GBNF_NEVER) + (int64_t)list->ordered_count +
                   __builtin_popcount(list->required);
    int64_t max = list->loose_max;
    if (list->count.max != GBNF_UNBOUNDED &&
        (max == GBNF_UNBOUNDED || max > list->count.max - sure))
        max = MAX(list->count.max - sure, 0);
    if (max != GBNF_UNBOUNDED && max < written)
        return GBNF_NEVER;
    int64_t min = sure == 0 && list->tracked_count == 0 ? MAX(list->count.min - written, 0) : 0;
    /* A longer count would be read in several ways. */
    max = max == GBNF_UNBOUNDED || max > GBNF_COUNT_STEP ? GBNF_UNBOUNDED : max - written;
    return gbnf_repeat(gbnf, gbnf_rulef(gbnf, "r%d r%d", list->comma, list->loose), min, max);
}

int arrangement_rule(struct gbnf *gbnf, const struct arrangement *list)
{
    int run = list->loose == GBNF_NEVER ? GBNF_NEVER : loose_run_rule(gbnf, list, 0);
    int rests[1 << TRACKED_MAX] = {0};
    int next = GBNF_NEVER;
    int closing = GBNF_NEVER;
    for (size_t ordered = list->ordered_count + 1; ordered-- > 0;) {
        for (unsigned written = 1U << list->tracked_count; written-- > 0;) {
            next = next_rule(gbnf, list, ordered, written, rests);
            closing = closing_rule(gbnf, list, may_end(list, ordered, written), next);
            rests[written] = closing == GBNF_NEVER || run == GBNF_NEVER
                                 ? closing
                                 : gbnf_rulef(gbnf, "r%d r%d", run, closing);
        }
    }
    struct buf body = {0};
    if (list->lead != GBNF_NEVER) {
        add_entry(&body, list->lead, rests[0]);
        return gbnf_rule(gbnf, &body);
    }
    gbnf_or_rule(&body, next);
    run = list->loose == GBNF_NEVER ? GBNF_NEVER : loose_run_rule(gbnf, list, 1);
    if (run != GBNF_NEVER)
        add_entry(&body, gbnf_rulef(gbnf, "r%d r%d", list->loose, run), closing);
    return gbnf_rule(gbnf, &body);
}
