/* A reading of the text so far is a step to go on from, and a stack of the readings to return to. A
 * state is a set of readings. Both are lists of pairs that exist once each, so equal ones have the
 * same number. The move from a state is worked out once for a whole vocabulary, and for all the
 * symbols that the state does not tell apart. */
#include "engine/grammar/matcher.h"

#include <stdlib.h>

enum {
    NODES_MAX = 1 << 17,
    BUCKET_BITS = 16,
    EDGES_MAX = 1 << 16,
    FANS_MAX = 1 << 14,
    NARROW_SYMBOLS = 16,
    FEW_READINGS = 8,
    /* In units of about 5 ns: for one token, and for each in the long run. The model's other
     * streams wait for it. */
    WORK_MAX = 10000000,
    WORK_SHARE = 2000000,
    SORT_WORK = 12, /* for each item */
    NIL = 0,        /* the empty stack, and the state without readings */
};

/* The top bit of a pair's head. */
enum {
    READING = 0,     /* a step, and its stack. Value: the last fan that reached it */
    STATE = 1 << 28, /* a reading, and the state of the others. Value: its fan */
};

struct grammar_pair {
    uint32_t head, tail;
};

struct match_node {
    struct grammar_pair pair;
    uint32_t value; /* 0 until it is known */
    uint32_t chain; /* in its bucket */
};

/* Symbols that a state can take, and the reading that they lead to. */
struct match_edge {
    struct grammar_range range;
    uint32_t step, stack;
};

/* The symbols from `first` up to the next span's, which all have the same edges. */
struct match_span {
    uint32_t first;
    uint32_t after; /* 1 + the state that they lead to; 0 until it is known */
};

/* All the edges of one state. The narrow ones come first, in order, so that they can be searched.
 */
struct match_fan {
    uint32_t first, first_wide, end;
    uint32_t span_count;
    bool may_end;
};

struct grammar_matcher {
    const struct grammar_program *program;
    struct grammar_place *place;
    uint32_t start;
    uint32_t witness; /* a state with one of the start's readings, if those are many; or NIL */
    int64_t work;
    bool full, failed;
    uint32_t node_count, edge_count, fan_count, listed_count;
    uint32_t buckets[1 << BUCKET_BITS];
    struct match_node nodes[NODES_MAX];
    struct match_edge edges[EDGES_MAX];
    struct match_span spans[2 * EDGES_MAX]; /* a fan has the room of two for each of its edges */
    struct match_fan fans[FANS_MAX];
    uint32_t listed[NODES_MAX]; /* readings: yet to follow, or of the state that is being made */
};

int64_t grammar_matcher_bytes(void)
{
    return sizeof(struct grammar_matcher);
}

struct grammar_matcher *grammar_matcher_create(void)
{
    return calloc(1, sizeof(struct grammar_matcher));
}

void grammar_matcher_free(struct grammar_matcher *matcher)
{
    free(matcher);
}

int64_t grammar_place_bytes(const struct grammar_place *place)
{
    return (int64_t)(place->count * sizeof *place->pairs);
}

void grammar_place_free(struct grammar_place *place)
{
    free(place->pairs);
    *place = (struct grammar_place){0};
}

static bool spend(struct grammar_matcher *matcher, int64_t work)
{
    matcher->work += work;
    matcher->failed |= matcher->work > WORK_MAX;
    return !matcher->failed && !matcher->full;
}

static uint32_t *bucket_of(struct grammar_matcher *matcher, struct grammar_pair pair)
{
    uint64_t key = (uint64_t)pair.head << 32 | pair.tail;
    key *= UINT64_C(0x9E3779B97F4A7C15);
    return &matcher
                ->buckets[(key ^ key >> 32) * UINT64_C(0x9E3779B97F4A7C15) >> (64 - BUCKET_BITS)];
}

/* NIL once the table is full. */
static uint32_t node_of(struct grammar_matcher *matcher, uint32_t head, uint32_t tail)
{
    struct grammar_pair pair = {head, tail};
    uint32_t *bucket = bucket_of(matcher, pair);
    for (uint32_t node = *bucket; node != NIL; node = matcher->nodes[node].chain)
        if (matcher->nodes[node].pair.head == head && matcher->nodes[node].pair.tail == tail)
            return node;
    matcher->full |= matcher->node_count == NODES_MAX;
    if (!spend(matcher, 4))
        return NIL;
    matcher->nodes[matcher->node_count] = (struct match_node){.pair = pair, .chain = *bucket};
    return *bucket = matcher->node_count++;
}

static void list_reading(struct grammar_matcher *matcher, uint32_t reading)
{
    matcher->full |= matcher->listed_count == NODES_MAX;
    if (spend(matcher, 2))
        matcher->listed[matcher->listed_count++] = reading;
}

/* ---- From a state to its edges ---- */

static void reach(struct grammar_matcher *matcher, uint32_t reading)
{
    if (reading == NIL || matcher->nodes[reading].value == matcher->fan_count)
        return;
    matcher->nodes[reading].value = matcher->fan_count;
    list_reading(matcher, reading);
}

static void add_edge(struct grammar_matcher *matcher, struct grammar_range range, uint32_t step,
                     uint32_t stack)
{
    matcher->full |= matcher->edge_count == EDGES_MAX;
    if (spend(matcher, SORT_WORK))
        matcher->edges[matcher->edge_count++] = (struct match_edge){range, step, stack};
}

/* Up to the symbol that it takes next. Returns whether the text may end instead. */
static bool follow(struct grammar_matcher *matcher, uint32_t at, uint32_t stack)
{
    const struct grammar_step *steps = (const void *)matcher->program->steps.data;
    const struct grammar_range *ranges = (const void *)matcher->program->ranges.data;
    while (spend(matcher, 1)) {
        uint32_t value = (uint32_t)steps[at].value;
        switch (steps[at].action) {
        case GRAMMAR_SYMBOL:
            add_edge(matcher, (struct grammar_range){value, value}, at + 1, stack);
            return false;
        case GRAMMAR_CLASS:
            for (; ranges[value].last && spend(matcher, 0); value++)
                add_edge(matcher, ranges[value], at + 1, stack);
            return false;
        case GRAMMAR_JUMP:
            at += value;
            break;
        case GRAMMAR_FORK:
            reach(matcher, node_of(matcher, READING | (at + value), stack));
            at++;
            break;
        case GRAMMAR_CALL:
            /* A rule that ends with a call, as one that loops does, leaves the stack as it is. */
            if (steps[at + 1].action != GRAMMAR_RETURN)
                stack = node_of(matcher, READING | (at + 1), stack);
            at += value;
            break;
        default:
            reach(matcher, stack);
            return stack == NIL;
        }
    }
    return false;
}

static bool is_wide(const struct match_edge *edge)
{
    return edge->range.last - edge->range.first >= NARROW_SYMBOLS;
}

static int by_width_and_first(const void *left, const void *right)
{
    const struct match_edge *a = left, *b = right;
    if (is_wide(a) != is_wide(b))
        return is_wide(a) ? 1 : -1;
    return (a->range.first > b->range.first) - (a->range.first < b->range.first);
}

/* Also of spans. */
static int by_number(const void *left, const void *right)
{
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

static struct match_span *spans_of(struct grammar_matcher *matcher, const struct match_fan *fan)
{
    return &matcher->spans[2 * (size_t)fan->first];
}

static void arrange(struct grammar_matcher *matcher, struct match_fan *fan)
{
    qsort(matcher->edges + fan->first, fan->end - fan->first, sizeof *matcher->edges,
          by_width_and_first);
    fan->first_wide = fan->first;
    struct match_span *spans = spans_of(matcher, fan);
    uint32_t count = 0;
    for (uint32_t i = fan->first; i < fan->end; i++) {
        struct grammar_range range = matcher->edges[i].range;
        fan->first_wide += !is_wide(&matcher->edges[i]);
        if (count && spans[count - 2].first == range.first &&
            spans[count - 1].first == range.last + 1)
            continue;
        spans[count++] = (struct match_span){.first = range.first};
        spans[count++] = (struct match_span){.first = range.last + 1};
    }
    spend(matcher, (int64_t)SORT_WORK * count);
    qsort(spans, count, sizeof *spans, by_number);
    for (uint32_t i = 0; i < count; i++)
        if (!i || spans[i].first != spans[i - 1].first)
            spans[fan->span_count++] = spans[i];
}

/* Fan 0 has no edges. It is that of NIL, and of any state once a limit is reached. */
static const struct match_fan *fan_of(struct grammar_matcher *matcher, uint32_t state)
{
    struct match_node *nodes = matcher->nodes;
    if (state == NIL || nodes[state].value)
        return &matcher->fans[nodes[state].value];
    matcher->full |= matcher->fan_count + 1 == FANS_MAX;
    if (!spend(matcher, 1))
        return matcher->fans;
    struct match_fan fan = {.first = matcher->edge_count};
    matcher->fan_count++;
    matcher->listed_count = 0;
    for (uint32_t rest = state; rest != NIL; rest = nodes[rest].pair.tail)
        reach(matcher, nodes[rest].pair.head & ~(uint32_t)STATE);
    while (matcher->listed_count) {
        struct grammar_pair reading = nodes[matcher->listed[--matcher->listed_count]].pair;
        fan.may_end |= follow(matcher, reading.head, reading.tail);
    }
    if (!spend(matcher, 0))
        return matcher->fans;
    fan.end = matcher->edge_count;
    arrange(matcher, &fan);
    nodes[state].value = matcher->fan_count;
    matcher->fans[matcher->fan_count] = fan;
    return &matcher->fans[matcher->fan_count];
}

/* The first edge from `at` on that takes one of `wanted`, or fan->end. */
static uint32_t next_edge(struct grammar_matcher *matcher, const struct match_fan *fan, uint32_t at,
                          struct grammar_range wanted)
{
    const struct match_edge *edges = matcher->edges;
    for (uint32_t end = at == fan->first ? fan->first_wide : at; at < end;) {
        uint32_t middle = at + (end - at) / 2;
        if (edges[middle].range.first + NARROW_SYMBOLS <= wanted.first)
            at = middle + 1;
        else
            end = middle;
    }
    while (at < fan->end && spend(matcher, 1)) {
        if (edges[at].range.first <= wanted.last && edges[at].range.last >= wanted.first)
            return at;
        at = at < fan->first_wide && edges[at].range.first > wanted.last ? fan->first_wide : at + 1;
    }
    return fan->end;
}

/* ---- From a state to the next ---- */

static uint32_t state_of_listed(struct grammar_matcher *matcher)
{
    uint32_t *listed = matcher->listed, state = NIL;
    if (!spend(matcher, (int64_t)SORT_WORK * matcher->listed_count))
        return NIL;
    qsort(listed, matcher->listed_count, sizeof *listed, by_number);
    for (uint32_t i = 0; i < matcher->listed_count; i++)
        if (!i || listed[i] != listed[i - 1])
            state = node_of(matcher, STATE | listed[i], state);
    return spend(matcher, 0) ? state : NIL;
}

static uint32_t state_after(struct grammar_matcher *matcher, uint32_t state, uint32_t symbol)
{
    const struct match_fan *fan = fan_of(matcher, state);
    struct match_span *span = spans_of(matcher, fan);
    if (!fan->span_count || symbol < span->first)
        return NIL;
    for (uint32_t count = fan->span_count; count > 1; count -= count / 2)
        span += span[count / 2].first <= symbol ? count / 2 : 0;
    if (!span->after) {
        struct grammar_range wanted = {symbol, symbol};
        matcher->listed_count = 0;
        for (uint32_t at = fan->first; (at = next_edge(matcher, fan, at, wanted)) < fan->end; at++)
            list_reading(matcher, node_of(matcher, READING | matcher->edges[at].step,
                                          matcher->edges[at].stack));
        span->after = 1 + state_of_listed(matcher);
    }
    return span->after - 1;
}

/* The characters that `partial` can become; none if `first` is above `last`. */
static struct grammar_range completions(struct partial_character partial)
{
    static const uint32_t SMALLEST[] = {0, 1, 0x80, 0x800, 0x10000};
    unsigned shift = 6U * partial.missing_bytes;
    struct grammar_range range = {
        MAX(partial.bits << shift, SMALLEST[partial.size_bytes]),
        MIN(((partial.bits + 1) << shift) - 1, GRAMMAR_LAST_CHARACTER),
    };
    if (range.last >= 0xD800 && range.last <= 0xDFFF)
        range.last = 0xD7FF;
    return range;
}

/* False if `byte` cannot come next in UTF-8. */
static bool add_byte(struct partial_character *partial, uint8_t byte)
{
    if (partial->missing_bytes) {
        partial->bits = partial->bits << 6 | (byte & 0x3FU);
        partial->missing_bytes--;
        return (byte & 0xC0) == 0x80;
    }
    uint8_t more = (uint8_t)((byte >= 0xC0) + (byte >= 0xE0) + (byte >= 0xF0));
    *partial = (struct partial_character){byte & (0x7FU >> more), (uint8_t)(more + 1), more};
    return byte < 0x80 || (more && byte < 0xF8);
}

static uint32_t state_after_text(struct grammar_matcher *matcher, uint32_t state, const char *piece,
                                 size_t size_bytes, struct partial_character *partial)
{
    struct grammar_range range = {0};
    for (size_t i = 0; i < size_bytes && state != NIL; i++) {
        if (!add_byte(partial, (uint8_t)piece[i]))
            return NIL;
        range = completions(*partial);
        if (range.first > range.last)
            return NIL;
        if (!partial->missing_bytes)
            state = state_after(matcher, state, range.first);
    }
    if (!partial->missing_bytes)
        return state;
    const struct match_fan *fan = fan_of(matcher, state);
    return next_edge(matcher, fan, fan->first, range) < fan->end ? state : NIL;
}

/* A token is read as its text, and as a whole where the grammar names tokens. */
static uint32_t state_after_token(struct grammar_matcher *matcher, int32_t token, const char *piece,
                                  size_t size_bytes, struct partial_character *partial)
{
    *partial = matcher->place->partial;
    if (!size_bytes)
        return NIL;
    uint32_t whole =
        matcher->program->has_tokens && !partial->missing_bytes
            ? state_after(matcher, matcher->start, GRAMMAR_FIRST_TOKEN + (uint32_t)token)
            : NIL;
    uint32_t spelled = state_after_text(matcher, matcher->start, piece, size_bytes, partial);
    if (whole == NIL)
        return spelled;
    if (spelled == NIL || partial->missing_bytes) {
        *partial = (struct partial_character){0};
        return whole;
    }
    const uint32_t both[] = {whole, spelled};
    matcher->listed_count = 0;
    for (size_t i = 0; i < COUNT_OF(both); i++)
        for (uint32_t rest = both[i]; rest != NIL; rest = matcher->nodes[rest].pair.tail)
            list_reading(matcher, matcher->nodes[rest].pair.head & ~(uint32_t)STATE);
    return state_of_listed(matcher);
}

/* ---- Places ---- */

/* Empties the tables, and enters the place. Its pairs get the numbers that they have in it. */
static void load(struct grammar_matcher *matcher)
{
    for (uint32_t node = 1; node < matcher->node_count; node++)
        *bucket_of(matcher, matcher->nodes[node].pair) = NIL;
    matcher->node_count = 1;
    matcher->edge_count = matcher->fan_count = 0;
    matcher->full = false;
    const struct grammar_place *place = matcher->place;
    if (!place->count) {
        uint32_t reading = node_of(matcher, READING | (uint32_t)matcher->program->root, NIL);
        matcher->start = node_of(matcher, STATE | reading, NIL);
    }
    for (uint32_t i = 0; i < place->count; i++)
        matcher->start = node_of(matcher, place->pairs[i].head, place->pairs[i].tail);
    uint32_t rest = matcher->start;
    for (int i = 0; i < FEW_READINGS && rest != NIL; i++)
        rest = matcher->nodes[rest].pair.tail;
    matcher->witness =
        rest == NIL ? NIL : node_of(matcher, matcher->nodes[matcher->start].pair.head, NIL);
}

/* Keeps the pairs that `state` is made of. Each points only to earlier ones. */
static int store(struct grammar_matcher *matcher, uint32_t state, struct fault *fault)
{
    const struct match_node *nodes = matcher->nodes;
    uint32_t *numbers = matcher->listed, count = 0;
    for (uint32_t node = 0; node <= state; node++)
        numbers[node] = node == state;
    for (uint32_t node = state; node != NIL; node--) {
        if (!numbers[node])
            continue;
        count++;
        numbers[nodes[node].pair.tail] = true;
        if (nodes[node].pair.head & STATE)
            numbers[nodes[node].pair.head & ~(uint32_t)STATE] = true;
    }
    matcher->failed |= !count || count > GRAMMAR_PLACE_MAX_BYTES / sizeof(struct grammar_pair);
    if (matcher->failed)
        return grammar_matcher_check(matcher, fault);
    struct grammar_place *place = matcher->place;
    struct grammar_pair *pairs = realloc(place->pairs, count * sizeof *pairs);
    if (!pairs)
        return fault_no_memory(fault);
    place->pairs = pairs;
    place->count = numbers[NIL] = 0;
    for (uint32_t node = 1; node <= state; node++) {
        if (!numbers[node])
            continue;
        uint32_t head = nodes[node].pair.head;
        if (head & STATE)
            head = STATE | numbers[head & ~(uint32_t)STATE];
        pairs[place->count++] = (struct grammar_pair){head, numbers[nodes[node].pair.tail]};
        numbers[node] = place->count;
    }
    return 0;
}

void grammar_matcher_begin(struct grammar_matcher *matcher, const struct grammar_program *program,
                           struct grammar_place *place)
{
    matcher->program = program;
    matcher->place = place;
    matcher->work = place->owed_work;
    matcher->failed = false;
    load(matcher);
    fan_of(matcher, matcher->start);
    matcher->failed |= matcher->full;
}

/* Tables that other tokens have filled are emptied, and only one token alone must fit. */
static uint32_t try_token(struct grammar_matcher *matcher, int32_t token, const char *piece,
                          size_t size_bytes, struct partial_character *partial)
{
    if (matcher->failed)
        return NIL;
    uint32_t state = state_after_token(matcher, token, piece, size_bytes, partial);
    if (matcher->full) {
        load(matcher);
        state = state_after_token(matcher, token, piece, size_bytes, partial);
    }
    matcher->failed |= matcher->full;
    return matcher->failed ? NIL : state;
}

bool grammar_matcher_allows_end(struct grammar_matcher *matcher)
{
    return !matcher->failed && !matcher->place->partial.missing_bytes &&
           fan_of(matcher, matcher->start)->may_end;
}

bool grammar_matcher_allows(struct grammar_matcher *matcher, int32_t token, const char *piece,
                            size_t size_bytes)
{
    /* One reading that takes the text is enough, and in free text most readings take most texts. */
    struct partial_character partial = matcher->place->partial;
    if (matcher->witness != NIL && size_bytes && !matcher->failed &&
        state_after_text(matcher, matcher->witness, piece, size_bytes, &partial) != NIL)
        return true;
    return try_token(matcher, token, piece, size_bytes, &partial) != NIL;
}

int grammar_matcher_check(const struct grammar_matcher *matcher, struct fault *fault)
{
    if (!matcher->failed)
        return 0;
    return fault_invalid(fault, "grammar",
                         "the grammar is too ambiguous: it has more ways to read or go on with the "
                         "answer than can be followed. Let its alternatives share their common "
                         "beginnings");
}

int grammar_matcher_advance(struct grammar_matcher *matcher, int32_t token, const char *piece,
                            size_t size_bytes, struct fault *fault)
{
    struct partial_character partial = {0};
    if (store(matcher, try_token(matcher, token, piece, size_bytes, &partial), fault))
        return -1;
    matcher->place->partial = partial;
    matcher->place->owed_work = (int32_t)MAX(matcher->work - WORK_SHARE, 0);
    return 0;
}
