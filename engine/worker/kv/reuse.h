/* The cache's policy: where a request starts, and which idle tokens give way. */
#ifndef ENGINE_WORKER_KV_REUSE_H
#define ENGINE_WORKER_KV_REUSE_H

#include "engine/worker/kv/cache.h"

enum {
    REUSE_TRIM_LEAST_TOKENS = 64 /* an idle slot gives way by this many at a time */
};

/* Fewer tokens than this are prefilled again rather than copied or waited for. */
int32_t reuse_least_tokens(const struct cache *cache);

/* Whether a request that matches this much of an earlier prompt is that conversation's next turn.
 * It replaces the last one, so nothing of value is lost. */
bool reuse_continues(int32_t prompt_count, int32_t matched);

/* Makes *nearest the `other`, if that is nearer. */
void reuse_compare(struct engine_nearest *nearest, struct engine_nearest other);
/* For a request of `count` reusable tokens, and a slot or a file that holds `held` tokens of a
 * conversation whose last prompt had `prompt_count`. */
enum engine_kinship reuse_kinship(int32_t count, int32_t matched, int32_t held,
                                  int32_t prompt_count);

/* Chooses among the idle slots, of which there is one at least, for a request that may reuse the
 * first `count` cells of `run`. */
struct slot_choice reuse_place(struct cache *cache, const struct token_run *run, int32_t count);

/* The cells after its first `kept` that only this slot has. */
int32_t reuse_own_cells(const struct cache *cache, int32_t slot, int32_t kept);
/* The idle slots that hold anything, in the order in which they give way. Begin with -1, which also
 * ends them. */
int32_t reuse_next_idle(const struct cache *cache, int32_t after);
/* Drops idle tokens until the pool has `cells` free. False if even all were not enough. */
bool reuse_free_cells(struct cache *cache, int32_t cells);
/* False if no idle slot held anything. */
bool reuse_drop_idle(struct cache *cache);

#endif
