/* Which tokens each of libllama's sequences (a slot) holds, which cells they share, and where a
 * slot can be resumed. Nothing else changes the context's memory. Counts are in cells, and one that
 * falls inside a media span stands for the start of that span. For the engine thread only. */
#ifndef ENGINE_WORKER_KV_CACHE_H
#define ENGINE_WORKER_KV_CACHE_H

#include "engine/protocol/job.h"
#include "engine/worker/kv/checkpoints.h"
#include "engine/worker/text/token_run.h"

struct slot {
    struct token_run run;
    int32_t prompt_count;   /* of its last request */
    int32_t reserved_cells; /* 0 unless a state from outside is on its way in */
    bool busy;
    bool rolled_back; /* its recurrent state, since its last batch */
    bool restored;    /* from a file, and not taken since */
    uint64_t used_at; /* in requests started */
};

/* Keeps a state of its own for each slot, in another context. Zeros stand for nobody. */
struct cache_follower {
    void *data;
    /* Before the slot's run is cut to `count`. */
    void (*cut)(void *data, int32_t slot, int32_t count);
    /* After the run of `source` was copied into an empty slot. */
    void (*copy)(void *data, int32_t slot, int32_t source);
    /* Returns the context whose state of that slot is to be saved with it, or NULL. */
    struct llama_context *(*catch_up)(void *data, int32_t slot);
    /* After a slot was filled from a file, which may have had no such state, or another's. */
    void (*restore)(void *data, int32_t slot, const uint8_t *saved, size_t size_bytes);
};

struct cache {
    struct llama_context *context;
    llama_memory_t memory;
    struct batch *batch; /* borrowed, and empty between calls */
    int32_t slot_count, slot_tokens;
    int32_t pool_cells; /* 0 where each slot has cells of its own */
    bool split;
    bool rewinds;            /* false if there is a recurrent state */
    int32_t rollback_tokens; /* that such a state can take back */
    int32_t window_tokens;   /* 0 without a sliding window */
    struct slot *slots;
    /* For each two slots, the length of the prefix that one copied from the other: in a pool,
     * those cells are the same. */
    int32_t *shared;
    int32_t used_cells;
    uint64_t clock;
    bool copy_pending;           /* libllama copies between split slots only at its next batch */
    uint64_t copy_pending_since; /* by `clock` */
    struct checkpoints checkpoints;
    /* NULL, or told before an idle slot is cut to `kept` tokens for the sake of its cells. */
    void (*before_trim)(void *data, int32_t slot, int32_t kept);
    void *trim_data;
    struct cache_follower follower;
};

/* How a request would start. Valid until the cache changes. */
struct slot_choice {
    int32_t slot, source;
    int32_t reused;                /* tokens that need no prefill */
    int32_t matched;               /* the longest prefix that any slot has, usable or not */
    struct engine_nearest nearest; /* only to explain it */
};

/* Also warms the model up, and finds out whether it rewinds. Free it after a failure too. */
int cache_init(struct cache *cache, struct llama_context *context, struct batch *batch,
               int32_t slot_tokens, const struct engine_options *options, struct fault *fault);
void cache_free(struct cache *cache);

/* Whether a slot can go back to any edge, with no checkpoint. */
bool cache_rewinds_freely(const struct cache *cache);
int32_t cache_shared(const struct cache *cache, int32_t a, int32_t b);
/* The latest count up to `matched` from which `source` can go on, in itself or in a copy. */
int32_t cache_resumable(struct cache *cache, int32_t source, int32_t matched);
/* The cells that busy slots hold. */
int32_t cache_busy_cells(const struct cache *cache);

/* Makes the slot busy. It then holds `reused` tokens, or none if libllama refused. */
int cache_take(struct cache *cache, const struct slot_choice *placement, int32_t prompt_count,
               struct fault *fault);
/* Leaves the slot's tokens for later requests. */
void cache_release(struct cache *cache, int32_t slot);
/* Notes that a batch has brought the slot to the first `count` cells of `run`. These alone may end
 * inside a span, and then only more of the same can follow without a cut. */
void cache_extend(struct cache *cache, int32_t slot, const struct token_run *run, int32_t count);
/* Keeps the first `count` tokens, or none if the slot cannot go back there. Also removes what a
 * batch computed beyond the noted ones. */
void cache_truncate(struct cache *cache, int32_t slot, int32_t count);
/* Removes the wrong drafts that the last batch computed beyond the noted tokens. A recurrent state
 * allows that only if the batch gave the slot at most rollback_tokens + 1, of which one stays.
 * Otherwise libllama may report success, and leave a wrong state. */
void cache_roll_back(struct cache *cache, int32_t slot);
/* As cache_truncate, in a pool, to a count that cache_resumable gave. */
void cache_rewind(struct cache *cache, int32_t slot, int32_t count);
/* Lets later requests resume from the slot's present end, unless that is inside a span. */
void cache_checkpoint(struct cache *cache, int32_t slot);
/* Likewise, where requests may return from far ahead. */
void cache_anchor(struct cache *cache, int32_t slot);

/* Whether an idle slot may hold a copy that libllama has yet to make. */
bool cache_awaits_copy(const struct cache *cache, int32_t slot);
/* Readies an idle slot for a state from outside. */
int cache_empty(struct cache *cache, int32_t slot, struct fault *fault);
/* Counts the emptied slot as busy with that many cells, until it is called with 0. No batch may
 * have a token of that slot meanwhile. */
void cache_reserve(struct cache *cache, int32_t slot, int32_t cells);
/* Notes that it now has that state. `run` is a view of the slot's own arrays, filled to match. */
void cache_adopt(struct cache *cache, int32_t slot, const struct token_run *run,
                 int32_t prompt_count);

#endif
