#include "server/chat/schema/automaton.h"

#include <string.h>

#include "server/chat/schema/spelling.h"
#include "server/chat/schema/walk.h"

enum {
    CLASSES_MAX = 256,
    RUNS_MAX = 1024,
    STATES_MAX = 4096,
    SUBSET_WORK_MAX = GBNF_WORK_MAX / 8,
    MERGE_WORK_MAX = GBNF_WORK_MAX / 25,
    NOWHERE = -1,
};

/* The characters that a string may hold, in classes that the expressions do not tell apart. */
struct alphabet {
    struct character_range runs[RUNS_MAX];
    int class_of[RUNS_MAX];
    int run_count;
    uint32_t samples[CLASSES_MAX];
    int count;
};

static uint32_t nearer_edge(uint32_t edge, uint32_t from, struct character_range range)
{
    uint32_t own = range.first > from ? range.first : range.last + 1;
    return own > from ? MIN(edge, own) : edge;
}

static bool find_runs(struct walk *walk, struct alphabet *out)
{
    static const struct character_range surrogates = {0xD800, 0xDFFF};
    const struct nfa *nfa = walk->nfa;
    for (uint32_t from = 1, edge = 0; from <= LAST_CHARACTER; from = edge) {
        edge = nfa->has_categories && from <= LAST_ASCII ? from + 1 : LAST_CHARACTER + 1;
        edge = nearer_edge(edge, from, surrogates);
        for (int i = 0; i < nfa->range_count; i++)
            edge = nearer_edge(edge, from, nfa->ranges[i]);
        walk->work += nfa->range_count / 4;
        if (out->run_count == RUNS_MAX)
            return false;
        if (from < surrogates.first || from > surrogates.last)
            out->runs[out->run_count++] = (struct character_range){from, edge - 1};
    }
    return true;
}

/* Parts each class into what is in the set and what is not. */
static bool split_classes(struct walk *walk, struct character_set set, struct alphabet *alphabet)
{
    int parts[CLASSES_MAX][2] = {0}; /* the new class + 1 */
    alphabet->count = 0;
    walk->work += (int64_t)alphabet->run_count * (1 + set.range_count / 4);
    for (int i = 0; i < alphabet->run_count; i++) {
        int *part = &parts[alphabet->class_of[i]][walk_set_has(walk, set, alphabet->runs[i].first)];
        if (!*part && alphabet->count == CLASSES_MAX)
            return false;
        if (!*part) {
            alphabet->samples[alphabet->count] = alphabet->runs[i].first;
            *part = ++alphabet->count;
        }
        alphabet->class_of[i] = *part - 1;
    }
    return walk->work <= SUBSET_WORK_MAX;
}

static bool find_alphabet(struct walk *walk, struct alphabet *out)
{
    const struct nfa *nfa = walk->nfa;
    bool done[NFA_RANGES_MAX + 1] = {0}; /* the copies of a repeated set share their ranges */
    bool fits = find_runs(walk, out) && split_classes(walk, (struct character_set){0}, out);
    for (int i = 0; fits && i < nfa->state_count; i++) {
        struct character_set set = nfa->states[i].set;
        if (set.categories || (set.range_count && !done[set.first_range]))
            fits = split_classes(walk, set, out);
        done[set.first_range] |= set.range_count > 0;
    }
    return fits;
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

static bool determinize(struct gbnf *gbnf, struct walk *walk, const struct alphabet *alphabet,
                        struct dfa *out)
{
    size_t key_bytes = subset_bytes(walk->nfa);
    struct table states = {0};
    struct subset subset = first_subset(walk);
    bool fits = number_state(gbnf, &states, &subset, key_bytes) == 0;
    for (int state = 0; fits && state < states.count; state++) {
        int moves[CLASSES_MAX + 2];
        memcpy(&subset, table_key(&states, state), key_bytes);
        for (int i = 0; i < alphabet->count; i++) {
            struct subset next = subset_after(walk, &subset, alphabet->samples[i]);
            moves[i] = number_state(gbnf, &states, &next, key_bytes);
        }
        fits = add_row(gbnf, out, moves, subset_may_end(walk, &subset)) &&
               states.count <= STATES_MAX && walk->work <= SUBSET_WORK_MAX;
    }
    table_free(&states);
    return fits && trim(gbnf, out);
}

/* Gives one number to the states that agree on ending, and whose moves lead to equal `groups`.
 * Returns how many numbers there are. */
static int regroup(struct gbnf *gbnf, const struct dfa *dfa, const int *groups, int *out)
{
    struct table rows = {0};
    for (int state = 0; state < dfa->state_count; state++) {
        int row[CLASSES_MAX + 1];
        for (int i = 0; i < dfa->class_count; i++)
            row[i] = row_of(dfa, state)[i] == NOWHERE ? NOWHERE : groups[row_of(dfa, state)[i]];
        row[dfa->class_count] = accepts_at(dfa, state);
        out[state] = number_state(gbnf, &rows, row, (size_t)(dfa->class_count + 1) * sizeof *row);
    }
    int count = rows.count;
    table_free(&rows);
    return count;
}

/* Moore's method: leads every move to the first of the states that accept the same texts. A long
 * chain takes a round for each state and gains nothing, so it is left as it is. */
static void merge_states(struct gbnf *gbnf, struct dfa *dfa)
{
    int groups[2][STATES_MAX] = {0};
    int64_t round_steps = (int64_t)dfa->state_count * (dfa->class_count + 16);
    int round = 0;
    for (int before = 0, count = 1; count != before; round++) {
        before = round ? count : 0;
        if (round * round_steps > MERGE_WORK_MAX || !gbnf_spend(gbnf, round_steps))
            return;
        count = regroup(gbnf, dfa, groups[round % 2], groups[(round + 1) % 2]);
    }
    const int *group_of = groups[round % 2];
    int *first_of = groups[(round + 1) % 2];
    for (int state = dfa->state_count; !gbnf_failed(gbnf) && state-- > 0;)
        first_of[group_of[state]] = state;
    for (int state = 0; !gbnf_failed(gbnf) && state < dfa->state_count; state++)
        for (int *move = row_of(dfa, state); move < row_of(dfa, state) + dfa->class_count; move++)
            if (*move != NOWHERE)
                *move = first_of[group_of[*move]];
}

/* Pairs each state that can be reached with the number of characters so far. */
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
               states.count <= STATES_MAX;
    }
    table_free(&states);
    return fits && trim(gbnf, out);
}

/* Some of an alphabet's classes. */
struct selection {
    const struct alphabet *alphabet;
    bool raw;
    bool has[CLASSES_MAX];
};

static int selection_rule(struct gbnf *gbnf, const struct selection *selection)
{
    const struct alphabet *alphabet = selection->alphabet;
    struct character_range ranges[RUNS_MAX];
    size_t count = 0;
    for (int i = 0; i < alphabet->run_count; i++) {
        if (!selection->has[alphabet->class_of[i]])
            continue;
        if (count > 0 && ranges[count - 1].last + 1 == alphabet->runs[i].first)
            ranges[count - 1].last = alphabet->runs[i].last;
        else
            ranges[count++] = alphabet->runs[i];
    }
    return spelling_characters(gbnf, ranges, count, selection->raw);
}

/* The characters from class `from` on that move to the same state as it. Clears those moves. */
static int characters_rule(struct gbnf *gbnf, struct selection selection, int *moves, int from,
                           struct table *known)
{
    int target = moves[from];
    for (int i = from; i < selection.alphabet->count; i++) {
        selection.has[i] = moves[i] == target;
        moves[i] = selection.has[i] ? NOWHERE : moves[i];
    }
    int entry = number_state(gbnf, known, selection.has, (size_t)selection.alphabet->count);
    if (!gbnf_spend(gbnf, selection.alphabet->count))
        return GBNF_NEVER;
    if (known->entries[entry].value == GBNF_NEVER)
        known->entries[entry].value = selection_rule(gbnf, &selection);
    return known->entries[entry].value;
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
    struct selection none = {.alphabet = alphabet, .raw = raw};
    struct table known = {0};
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
            buf_printf(&body, "r%d r%d", characters_rule(gbnf, none, moves, i, &known), target);
        }
        gbnf_define(gbnf, *live_at(dfa, state), &body);
    }
    table_free(&known);
    return *live_at(dfa, 0);
}

int automaton_rule(struct gbnf *gbnf, const struct nfa *nfa, struct count_range length, bool raw)
{
    struct walk walk = {.nfa = nfa};
    struct alphabet alphabet = {0};
    bool fits = find_alphabet(&walk, &alphabet);
    struct dfa plain = {.class_count = alphabet.count};
    struct dfa counted = {.class_count = alphabet.count};
    fits = fits && determinize(gbnf, &walk, &alphabet, &plain);
    if (gbnf_spend(gbnf, walk.work) && fits)
        merge_states(gbnf, &plain);
    int rule = AUTOMATON_TOO_LARGE;
    if (fits && count_length(gbnf, &plain, length, &counted))
        rule = write_rules(gbnf, &counted, &alphabet, raw);
    buf_free(&plain.rows);
    buf_free(&counted.rows);
    return rule;
}
