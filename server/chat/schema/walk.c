#include "server/chat/schema/walk.h"

#include <ctype.h>
#include <unistr.h>

enum {
    NOWHERE = -1
};

static bool has(const struct subset *subset, int state)
{
    return subset->bits[state / 64] >> (state % 64) & 1;
}

size_t subset_bytes(const struct nfa *nfa)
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

static bool finds(struct walk *outer, int start, int found, const char *from, const char *until);

static bool is_word_byte(char byte)
{
    return (unsigned char)byte <= LAST_ASCII && (isalnum((unsigned char)byte) || byte == '_');
}

static bool holds(struct walk *walk, const struct nfa_state *state)
{
    const char *at = walk->at;
    if (!walk->text)
        return true;
    if (walk->work > walk->work_max)
        return false;
    if (state->kind == NFA_AT_WORD_EDGE)
        return ((at > walk->text && is_word_byte(at[-1])) != is_word_byte(*at)) !=
               state->set.negated;
    bool ahead = state->kind == NFA_LOOKS_AHEAD;
    return finds(walk, state->other, state->other - 1, ahead ? at : walk->text,
                 ahead ? NULL : at) != state->set.negated;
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
        } else if (state->kind >= NFA_AT_WORD_EDGE && holds(walk, state)) {
            push(walk, subset, state->next, &count);
        }
    }
}

struct subset first_subset(struct walk *walk)
{
    struct subset subset = {0};
    for (int i = 0; i < walk->nfa->expression_count; i++)
        reach(walk, &subset, walk->nfa->expressions[i].start, true, false);
    return subset;
}

bool walk_set_has(const struct walk *walk, struct character_set set, uint32_t character)
{
    return (!walk->text && set.categories && character > LAST_ASCII) ||
           nfa_set_has(walk->nfa, set, character);
}

struct subset subset_after(struct walk *walk, const struct subset *from, uint32_t character)
{
    const struct nfa *nfa = walk->nfa;
    struct subset subset = {0};
    walk->work += 32;
    for (int i = next_member(nfa, from, 0); i != NOWHERE; i = next_member(nfa, from, i + 1)) {
        const struct nfa_state *state = &nfa->states[i];
        walk->work += 1 + state->set.range_count / 4;
        if (state->kind == NFA_CHARACTER && walk_set_has(walk, state->set, character))
            reach(walk, &subset, state->next, false, walk->text && !*walk->at);
    }
    return subset;
}

bool subset_may_end(struct walk *walk, const struct subset *from)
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

/* Whether the text from `from` on leads from the state `start` to `found`: anywhere, or at `until`
 * if that is not NULL. */
static bool finds(struct walk *outer, int start, int found, const char *from, const char *until)
{
    struct walk walk = {outer->nfa, outer->work + 500, outer->work_max, outer->text, from, {0}};
    struct subset subset = {0};
    bool reached = false;
    reach(&walk, &subset, start, from == walk.text, !*from);
    while (walk.work <= walk.work_max) {
        reached = has(&subset, found) && (!until || walk.at == until);
        if (reached || walk.at == until || next_member(walk.nfa, &subset, 0) == NOWHERE)
            break;
        ucs4_t character = 0;
        walk.at = (const char *)u8_next(&character, (const uint8_t *)walk.at);
        if (!walk.at)
            break;
        subset = subset_after(&walk, &subset, character);
    }
    outer->work = walk.work;
    return reached;
}

bool nfa_accepts(const struct nfa *nfa, const char *text, int64_t *work_left)
{
    struct walk walk = {.nfa = nfa, .work_max = *work_left, .text = text};
    bool accepted = true;
    for (int i = 0; accepted && i < nfa->expression_count; i++)
        accepted = finds(&walk, nfa->expressions[i].start, nfa->expressions[i].found, text, NULL) !=
                   nfa->expressions[i].negative;
    *work_left -= walk.work;
    return accepted;
}
