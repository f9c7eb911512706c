#include "engine/worker/generate/draft_choice.h"

#include "base/util.h"

#define LEAST_CHANCE 0.25 /* of a token worth drafting */
/* The costs of shapes that come and go are less certain, so those must promise this much more. */
#define BRIEF_MARGIN 1.05
#define RESTORE_COST 0.5 /* in plain steps */

enum {
    SHORT_TOKENS = 4
};

/* Drafts that are being put together. */
struct candidate {
    struct step_size size;
    double expected_tokens;
};

void draft_choice_begin(struct draft_choice *choice)
{
    choice->best = choice->plain;
    choice->best_rate = choice->plain.streams / draft_cost_of(choice->costs, choice->plain);
    for (int32_t slot = 0; slot < choice->slot_count; slot++) {
        choice->offers[slot].source = choice->offers[slot].chosen = -1;
        choice->offers[slot].drafts = 0;
    }
}

static double chance_of(const struct draft_choice *choice, int index, int32_t slot, int32_t depth)
{
    if (index < 0 || depth >= choice->offers[slot].tokens_max)
        return 0;
    return choice->sources[index].ops->chance(choice->sources[index].state, slot, depth);
}

static struct candidate start(struct draft_choice *choice)
{
    for (int32_t slot = 0; slot < choice->slot_count; slot++) {
        struct draft_offer *offer = &choice->offers[slot];
        offer->tokens = 0;
        offer->chance = chance_of(choice, offer->source, slot, 0);
    }
    return (struct candidate){choice->plain, choice->plain.streams};
}

static void add_token(struct draft_choice *choice, struct candidate *candidate, int32_t slot)
{
    struct draft_offer *offer = &choice->offers[slot];
    struct step_size *size = &candidate->size;
    size->all_right = offer->chance;
    candidate->expected_tokens += offer->chance;
    offer->chance *= chance_of(choice, offer->source, slot, ++offer->tokens);
    size->draft_tokens++;
    size->longest[offer->source] = MAX(size->longest[offer->source], offer->tokens);
    size->lasting |= choice->sources[offer->source].ops->lasting;
}

static void consider(struct draft_choice *choice, const struct candidate *candidate)
{
    double cost = draft_cost_of(choice->costs, candidate->size);
    if (candidate->size.apart && choice->limits.restores)
        cost += (1 - candidate->size.all_right) * (RESTORE_COST + (cost - 1) / 2);
    if (!candidate->size.lasting)
        cost *= BRIEF_MARGIN;
    if (candidate->expected_tokens / cost <= choice->best_rate)
        return;
    choice->best_rate = candidate->expected_tokens / cost;
    choice->best = candidate->size;
    for (int32_t slot = 0; slot < choice->slot_count; slot++) {
        choice->offers[slot].drafts = choice->offers[slot].tokens;
        choice->offers[slot].chosen = choice->offers[slot].source;
    }
}

/* Only 1, 3, 7 and so on, so that steps keep their shape and libllama its graph. */
static bool is_round(int32_t tokens)
{
    return !(tokens & (tokens + 1));
}

/* Whether every stream has another token, and those are worth drafting on average. */
static bool can_lengthen_all(const struct draft_choice *choice)
{
    double sum = 0;
    for (int32_t slot = 0; slot < choice->slot_count; slot++) {
        const struct draft_offer *offer = &choice->offers[slot];
        if (offer->streams && offer->chance <= 0)
            return false;
        sum += offer->chance;
    }
    return sum >= LEAST_CHANCE * choice->plain.streams;
}

static void try_even(struct draft_choice *choice)
{
    struct candidate candidate = start(choice);
    int32_t most = MIN(choice->limits.even_tokens, choice->limits.tokens / choice->plain.streams);
    for (int32_t length = 1; length <= most && can_lengthen_all(choice); length++) {
        for (int32_t slot = 0; slot < choice->slot_count; slot++)
            if (choice->offers[slot].streams)
                add_token(choice, &candidate, slot);
        if (length == most || is_round(length) ||
            (candidate.size.lasting && length <= SHORT_TOKENS))
            consider(choice, &candidate);
    }
}

/* The slot whose next draft token is likeliest to be kept, or -1. */
static int32_t best_offer(const struct draft_choice *choice)
{
    int32_t best = -1;
    double best_chance = LEAST_CHANCE;
    for (int32_t slot = 0; slot < choice->slot_count; slot++) {
        const struct draft_offer *offer = &choice->offers[slot];
        if (offer->tokens && !choice->limits.uneven)
            return offer->chance >= LEAST_CHANCE ? slot : -1;
        if (offer->chance >= best_chance) {
            best = slot;
            best_chance = offer->chance;
        }
    }
    return best;
}

/* Takes the likeliest tokens one by one. A source that lasts would never leave a shape that is
 * apart, which is the dearer way, so it takes that only where there is no even one. */
static void try_likeliest(struct draft_choice *choice)
{
    struct candidate candidate = start(choice);
    const struct draft_limits *limits = &choice->limits;
    candidate.size.apart = !limits->uneven;
    for (int32_t slot;
         candidate.size.draft_tokens < limits->tokens && (slot = best_offer(choice)) >= 0;) {
        add_token(choice, &candidate, slot);
        if (candidate.size.apart && candidate.size.lasting && limits->even_tokens)
            return;
        int32_t total = candidate.size.draft_tokens;
        if (total == limits->tokens || is_round(total) ||
            choice->offers[slot].tokens == choice->offers[slot].tokens_max)
            consider(choice, &candidate);
    }
}

void draft_choice_add(struct draft_choice *choice, int source)
{
    bool any = false;
    for (int32_t slot = 0; slot < choice->slot_count; slot++) {
        struct draft_offer *offer = &choice->offers[slot];
        if (chance_of(choice, source, slot, 0) > chance_of(choice, offer->source, slot, 0)) {
            offer->source = source;
            any = true;
        }
    }
    if (!any)
        return;
    try_even(choice);
    if (choice->limits.uneven || choice->limits.apart)
        try_likeliest(choice);
}
