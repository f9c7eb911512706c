#include "server/chat/schema/automaton.h"

#include <stdlib.h>
#include <string.h>
#include <unistr.h>

enum {
    CLASSES_MAX = 256,
    SUBSETS_MAX = 4096,
    COUNTED_STATES_MAX = 16384,
    SUBSET_WORK_MAX = GBNF_WORK_MAX / 8,
    NOWHERE = -1,
};

/* Some of the NFA's states. */
struct subset {
    uint64_t bits[NFA_STATES_MAX / 64];
};

struct walk {
    const struct nfa *nfa;
    int64_t work;
    int16_t stack[NFA_STATES_MAX];
};

static bool has(const struct subset *subset, int state)
{
    return subset->bits[state / 64] >> (state % 64) & 1;
}

static size_t subset_bytes(const struct nfa *nfa)
{
    return ((size_t)nfa->state_count + 63) / 64 * sizeof(uint64_t);
}

/* The first member from `state` on, or NOWHERE. */
static int next_member(const struct nfa *nfa, const struct subset *subset, int state)
{
    for (; state < nfa->state_count; state = (state / 64 + 1) * 64) {
        uint64_t rest = subset->bits[state / 64] >> (state % 64);
        if (rest)
            return state + __builtin_ctzll(rest);
    }
    return NOWHERE;
}

static void push(struct walk *walk, struct subset *subset, int state, size_t *count)
{
    if (state < 0 || has(subset, state))
        return;
    subset->bits[state / 64] |= UINT64_C(1) << (state % 64);
    walk->stack[(*count)++] = (int16_t)state;
}

/* Adds `start`, and what follows it without a character. */
static void reach(struct walk *walk, struct subset *subset, int start, bool at_start, bool at_end)
{
    size_t count = 0;
    push(walk, subset, start, &count);
    for (; count > 0; walk->work++) {
        const struct nfa_state *state = &walk->nfa->states[walk->stack[--count]];
        if (state->kind == NFA_FORK || (state->kind == NFA_AT_START && at_start) ||
            (state->kind == NFA_AT_END && at_end)) {
            push(walk, subset, state->next, &count);
            push(walk, subset, state->other, &count);
        }
    }
}

static struct subset first_subset(struct walk *walk)
{
    struct subset subset = {0};
    for (int i = 0; i < walk->nfa->expression_count; i++)
        reach(walk, &subset, walk->nfa->expressions[i].start, true, false);
    return subset;
}

static struct subset subset_after(struct walk *walk, const struct subset *from, uint32_t character)
{
    const struct nfa *nfa = walk->nfa;
    struct subset subset = {0};
    walk->work += 32;
    for (int i = next_member(nfa, from, 0); i != NOWHERE; i = next_member(nfa, from, i + 1)) {
        const struct nfa_state *state = &nfa->states[i];
        walk->work += 1 + state->set.range_count / 4;
        if (state->kind == NFA_CHARACTER && nfa_set_has(nfa, state->set, character))
            reach(walk, &subset, state->next, false, false);
    }
    return subset;
}

static bool may_end(struct walk *walk, const struct subset *from)
{
    const struct nfa *nfa = walk->nfa;
    struct subset subset = {0};
    for (int i = next_member(nfa, from, 0); i != NOWHERE; i = next_member(nfa, from, i + 1))
        reach(walk, &subset, i, false, true);
    for (int i = 0; i < nfa->expression_count; i++)
        if (has(&subset, nfa->expressions[i].found) == nfa->expressions[i].negative)
            return false;
    return true;
}

bool automaton_accepts(struct gbnf *gbnf, const struct nfa *nfa, const char *text)
{
    struct walk walk = {.nfa = nfa};
    struct subset subset = first_subset(&walk);
    ucs4_t character = 0;
    const uint8_t *at = (const uint8_t *)text;
    while ((at = u8_next(&character, at)) && gbnf_spend(gbnf, walk.work)) {
        walk.work = 0;
        subset = subset_after(&walk, &subset, character);
    }
    return may_end(&walk, &subset);
}

/* Runs of characters that the expressions do not tell apart, and that a string may hold. */
struct alphabet {
    struct character_range classes[CLASSES_MAX];
    int count;
};

static bool is_writable(uint32_t character)
{
    if (character < ' ')
        return character == '\t' || character == '\n' || character == '\r';
    return character < 0xD800 || character > 0xDFFF;
}

static uint32_t nearer_edge(uint32_t edge, uint32_t from, struct character_range range)
{
    uint32_t own = range.first > from ? range.first : range.last + 1;
    return own > from ? MIN(edge, own) : edge;
}

static bool find_alphabet(const struct nfa *nfa, struct alphabet *out)
{
    static const struct character_range apart[] = {{'\t', '\t'},    {'\n', '\n'}, {'\r', '\r'},
                                                   {0, ' ' - 1},    {'"', '"'},   {'\\', '\\'},
                                                   {0xD800, 0xDFFF}};
    for (uint32_t from = 0, edge = 0; from <= LAST_CHARACTER; from = edge) {
        edge = LAST_CHARACTER + 1;
        for (size_t i = 0; i < COUNT_OF(apart); i++)
            edge = nearer_edge(edge, from, apart[i]);
        for (int i = 0; i < nfa->range_count; i++)
            edge = nearer_edge(edge, from, nfa->ranges[i]);
        if (out->count == CLASSES_MAX)
            return false;
        if (is_writable(from))
            out->classes[out->count++] = (struct character_range){from, edge - 1};
    }
    return true;
}

/* State 0 is the start. A state's row is its move for each class, then the two columns below. */
struct dfa {
    struct buf rows;
    int state_count, class_count;
};

static int *row_of(const struct dfa *dfa, int state)
{
    return (int *)(void *)dfa->rows.data + (size_t)state * (size_t)(dfa->class_count + 2);
}

static bool accepts_at(const struct dfa *dfa, int state)
{
    return row_of(dfa, state)[dfa->class_count];
}

/* Set where some text leads on to acceptance. */
static int *live_at(const struct dfa *dfa, int state)
{
    return &row_of(dfa, state)[dfa->class_count + 1];
}

static bool add_row(struct gbnf *gbnf, struct dfa *dfa, int *moves, bool accepts)
{
    moves[dfa->class_count] = moves[dfa->class_count + 1] = accepts;
    buf_add(&dfa->rows, moves, (size_t)(dfa->class_count + 2) * sizeof *moves);
    gbnf->no_memory |= dfa->rows.failed;
    dfa->state_count += !dfa->rows.failed;
    return gbnf_spend(gbnf, dfa->class_count);
}

static int number_state(struct gbnf *gbnf, struct table *states, const void *key, size_t key_bytes)
{
    int state = table_add(states, key, key_bytes);
    gbnf->no_memory |= state < 0;
    return state;
}

/* Removes the moves into dead ends, where a model would be stuck. */
static bool trim(struct gbnf *gbnf, struct dfa *dfa)
{
    for (bool changed = true; changed;) {
        changed = false;
        if (!gbnf_spend(gbnf, (int64_t)dfa->state_count * dfa->class_count))
            return false;
        for (int state = dfa->state_count - 1; state >= 0; state--) {
            for (int i = 0; i < dfa->class_count && !*live_at(dfa, state); i++) {
                int next = row_of(dfa, state)[i];
                *live_at(dfa, state) = next != NOWHERE && *live_at(dfa, next);
                changed |= *live_at(dfa, state);
            }
        }
    }
    for (int state = 0; state < dfa->state_count; state++)
        for (int *move = row_of(dfa, state); move < row_of(dfa, state) + dfa->class_count; move++)
            if (*move != NOWHERE && !*live_at(dfa, *move))
                *move = NOWHERE;
    return dfa->state_count > 0;
}

static bool determinize(struct gbnf *gbnf, const struct nfa *nfa, const struct alphabet *alphabet,
                        struct dfa *out)
{
    struct walk walk = {.nfa = nfa};
    struct table states = {0};
    struct subset subset = first_subset(&walk);
    bool fits = number_state(gbnf, &states, &subset, subset_bytes(nfa)) == 0;
    for (int state = 0; fits && state < states.count; state++) {
        int moves[CLASSES_MAX + 2];
        memcpy(&subset, table_key(&states, state), subset_bytes(nfa));
        for (int i = 0; i < alphabet->count; i++) {
            struct subset next = subset_after(&walk, &subset, alphabet->classes[i].first);
            moves[i] = number_state(gbnf, &states, &next, subset_bytes(nfa));
        }
        fits = add_row(gbnf, out, moves, may_end(&walk, &subset)) && states.count <= SUBSETS_MAX &&
               walk.work <= SUBSET_WORK_MAX;
    }
    table_free(&states);
    return gbnf_spend(gbnf, walk.work) && fits && trim(gbnf, out);
}

/* Pairs each state with the number of characters so far. */
static bool count_length(struct gbnf *gbnf, const struct dfa *dfa, struct count_range length,
                         struct dfa *out)
{
    struct table states = {0};
    int64_t pair[2] = {0, 0};
    bool fits = number_state(gbnf, &states, pair, sizeof pair) == 0;
    for (int state = 0; fits && state < states.count; state++) {
        int moves[CLASSES_MAX + 2];
        memcpy(pair, table_key(&states, state), sizeof pair);
        int64_t count = length.max == GBNF_UNBOUNDED ? MIN(pair[1] + 1, length.min) : pair[1] + 1;
        for (int i = 0; i < out->class_count; i++) {
            int64_t next[2] = {row_of(dfa, (int)pair[0])[i], count};
            bool open = next[0] != NOWHERE && pair[1] != length.max;
            moves[i] = open ? number_state(gbnf, &states, next, sizeof next) : NOWHERE;
        }
        fits = add_row(gbnf, out, moves, accepts_at(dfa, (int)pair[0]) && pair[1] >= length.min) &&
               states.count <= COUNTED_STATES_MAX;
    }
    table_free(&states);
    return fits && trim(gbnf, out);
}

/* The characters from class `from` on that move to the same state as it. Clears those moves. */
static int characters_rule(struct gbnf *gbnf, const struct alphabet *alphabet, int *moves, int from,
                           bool raw)
{
    struct buf body = {0};
    struct buf plain = {0};
    struct character_range run = {0};
    int target = moves[from];
    for (int i = from; i < alphabet->count; i++) {
        if (moves[i] != target)
            continue;
        moves[i] = NOWHERE;
        struct character_range class = alphabet->classes[i];
        if (!raw && (class.first < ' ' || class.first == '"' || class.first == '\\')) {
            struct buf escape = {0};
            schema_escape(&escape, &(char){(char)class.first}, 1);
            gbnf_or(&body);
            gbnf_literal(&body, escape.data, escape.size_bytes);
            body.failed |= escape.failed;
            buf_free(&escape);
            continue;
        }
        if (run.last && run.last + 1 != class.first)
            gbnf_range(&plain, run.first, run.last);
        run = (struct character_range){run.last + 1 == class.first ? run.first : class.first,
                                       class.last};
    }
    if (run.last) {
        gbnf_range(&plain, run.first, run.last);
        gbnf_or(&body);
        buf_printf(&body, "[%s]", buf_text(&plain));
    }
    body.failed |= plain.failed;
    buf_free(&plain);
    return gbnf_rule(gbnf, &body);
}

/* Uses up the moves. */
static int write_rules(struct gbnf *gbnf, struct dfa *dfa, const struct alphabet *alphabet,
                       bool raw)
{
    if (!*live_at(dfa, 0))
        return GBNF_NEVER;
    for (int state = 0; state < dfa->state_count; state++)
        if (*live_at(dfa, state))
            *live_at(dfa, state) = gbnf_reserve(gbnf, 1);
    for (int state = 0; state < dfa->state_count && !gbnf_failed(gbnf); state++) {
        if (!*live_at(dfa, state))
            continue;
        struct buf body = {0};
        int *moves = row_of(dfa, state);
        if (accepts_at(dfa, state))
            buf_puts(&body, "\"\"");
        for (int i = 0; i < dfa->class_count; i++) {
            if (moves[i] == NOWHERE)
                continue;
            int target = *live_at(dfa, moves[i]);
            gbnf_or(&body);
            buf_printf(&body, "r%d r%d", characters_rule(gbnf, alphabet, moves, i, raw), target);
        }
        gbnf_define(gbnf, *live_at(dfa, state), &body);
    }
    return *live_at(dfa, 0);
}

int automaton_rule(struct gbnf *gbnf, const struct nfa *nfa, struct count_range length, bool raw)
{
    struct alphabet alphabet = {0};
    if (!find_alphabet(nfa, &alphabet))
        return AUTOMATON_TOO_LARGE;
    struct dfa plain = {.class_count = alphabet.count};
    struct dfa counted = {.class_count = alphabet.count};
    int rule = AUTOMATON_TOO_LARGE;
    if (determinize(gbnf, nfa, &alphabet, &plain) && count_length(gbnf, &plain, length, &counted))
        rule = write_rules(gbnf, &counted, &alphabet, raw);
    buf_free(&plain.rows);
    buf_free(&counted.rows);
    return rule;
}
