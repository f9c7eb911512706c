#include "engine/worker/draft/ngram.h"

#include <stdlib.h>
#include <wchar.h>

#include "base/util.h"

enum {
    LONG_MATCH_TOKENS = 8,
    MATCH_MAX_TOKENS = 64,
};

_Static_assert(sizeof(wchar_t) == sizeof(llama_token), "wmemchr finds tokens");

static int grade(int32_t matched)
{
    int grade = 0;
    while (grade < NGRAM_GRADES - 1 && matched > 1 << grade)
        grade++;
    return grade;
}

/* A scan needs no index, and takes far less time than attention over the same tokens. Among equal
 * matches the one nearest the anchor wins, since a copy resumes close to where an edit broke it. */
static void search(struct ngram *ngram, const llama_token *tokens, int32_t count)
{
    const llama_token *last = tokens + count - 1;
    int32_t anchor = ngram->anchor ? ngram->anchor : count;
    ngram->matched = 0;
    for (const llama_token *at = tokens; ngram->matched < MATCH_MAX_TOKENS; at++) {
        at = (const llama_token *)wmemchr((const wchar_t *)at, *last, (size_t)(last - at));
        if (!at)
            return;
        int32_t source = (int32_t)(at - tokens) + 1, matched = 1;
        while (matched < MIN(source, MATCH_MAX_TOKENS) && at[-matched] == last[-matched])
            matched++;
        if (matched > ngram->matched ||
            (matched == ngram->matched && abs(source - anchor) <= abs(ngram->source - anchor))) {
            ngram->source = source;
            ngram->matched = matched;
        }
    }
}

void ngram_follow(struct ngram *ngram, const llama_token *tokens, int32_t count)
{
    if (!ngram->seen) {
        ngram->seen = count;
        search(ngram, tokens, count);
    }
    while (ngram->seen < count) {
        llama_token token = tokens[ngram->seen++];
        bool right = ngram->matched && tokens[ngram->source] == token;
        if (ngram->matched)
            tally_add(&ngram->tallies[grade(ngram->matched)], right);
        if (right) {
            ngram->source++;
            ngram->matched++;
            continue;
        }
        if (ngram->matched >= LONG_MATCH_TOKENS)
            ngram->anchor = ngram->source;
        search(ngram, tokens, ngram->seen);
    }
}

double ngram_chance(const struct ngram *ngram, int32_t depth)
{
    static const double priors[NGRAM_GRADES] = {0.1, 0.2, 0.4, 0.75, 0.93, 0.98, 0.99};
    if (!ngram->matched)
        return 0;
    int at = grade(ngram->matched + depth);
    return tally_chance(&ngram->tallies[at], priors[at]);
}

void ngram_draft(const struct ngram *ngram, llama_token *tokens, int32_t draft_tokens)
{
    /* The two ranges may overlap, which continues a short cycle. */
    for (int32_t i = 0; i < draft_tokens; i++)
        tokens[ngram->seen + i] =
            tokens[ngram->source + i] == TOKEN_RUN_MEDIA ? 0 : tokens[ngram->source + i];
}

struct ngram_slot {
    uint64_t sequence_id;
    struct ngram ngram;
};

struct ngram_source {
    int32_t slot_count;
    struct ngram_slot slots[];
};

static size_t source_bytes(int32_t slot_count)
{
    return sizeof(struct ngram_source) + (size_t)slot_count * sizeof(struct ngram_slot);
}

static int64_t host_bytes(const struct draft_sizes *sizes)
{
    return (int64_t)source_bytes(sizes->slot_count);
}

static bool applies(const struct serve_setup *setup)
{
    return setup->options->max_draft > 0;
}

static void *create(const struct draft_target *target, struct fault *fault)
{
    int32_t slot_count = target->cache->slot_count;
    struct ngram_source *source = calloc(1, source_bytes(slot_count));
    if (source)
        source->slot_count = slot_count;
    else
        fault_no_memory(fault);
    return source;
}

/* Also before an offer, since a sequence that was paused may have a new slot. */
static void follow(void *data, const struct draft_part *parts)
{
    struct ngram_source *source = data;
    for (int32_t i = 0; i < source->slot_count; i++) {
        const struct draft_sequence *sequence = &parts[i].sequence;
        struct ngram_slot *slot = &source->slots[i];
        if (!sequence->run || sequence->run->count == sequence->prompt_count)
            continue;
        if (slot->sequence_id != sequence->id)
            *slot = (struct ngram_slot){.sequence_id = sequence->id};
        ngram_follow(&slot->ngram, sequence->run->tokens, sequence->run->count);
    }
}

static double chance(const void *data, int32_t slot, int32_t depth)
{
    const struct ngram_source *source = data;
    return ngram_chance(&source->slots[slot].ngram, depth);
}

static void propose(void *data, struct draft_part *parts)
{
    const struct ngram_source *source = data;
    for (int32_t i = 0; i < source->slot_count; i++)
        if (parts[i].sequence.run)
            ngram_draft(&source->slots[i].ngram, parts[i].sequence.run->tokens, parts[i].drafts);
}

const struct draft_source_ops draft_ngram_ops = {
    .host_bytes = host_bytes,
    .applies = applies,
    .create = create,
    .destroy = free,
    .observe = follow,
    .offer = follow,
    .chance = chance,
    .propose = propose,
};
