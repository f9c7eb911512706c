#include "engine/worker/draft/ngram.h"

#include <stdlib.h>
#include <wchar.h>

#include "base/util.h"

enum {
    TALLY_MEMORY = 128,
    PRIOR_WEIGHT = 4,
    LONG_MATCH_TOKENS = 8,
    MATCH_MAX_TOKENS = 64,
};

_Static_assert(sizeof(wchar_t) == sizeof(llama_token), "wmemchr finds tokens");

void tally_fade(struct tally *tally)
{
    tally->right -= tally->right / TALLY_MEMORY;
    tally->all -= tally->all / TALLY_MEMORY;
}

void tally_add(struct tally *tally, bool right)
{
    tally_fade(tally);
    tally->right += (float)right;
    tally->all++;
}

double tally_chance(const struct tally *tally, double prior)
{
    return (tally->right + prior * PRIOR_WEIGHT) / (tally->all + PRIOR_WEIGHT);
}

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
        tokens[ngram->seen + i] = tokens[ngram->source + i];
}
