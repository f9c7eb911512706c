/* Copies of the part of a sequence's state that cannot be rewound: a sliding window, or a
 * recurrent state. They are found by the cells that led to them, whichever slot holds those. */
#ifndef ENGINE_WORKER_KV_CHECKPOINTS_H
#define ENGINE_WORKER_KV_CHECKPOINTS_H

#include "engine/worker/text/token_run.h"

enum {
    CHECKPOINTS_MAX = 64,
    /* A conversation's next turn often rewrites the few tokens that opened the last answer. */
    CHECKPOINT_TAIL_TOKENS = 8,
};

struct checkpoint {
    int32_t count; /* of the cells before it, which never end inside a span */
    uint64_t hash; /* of those cells */
    uint64_t used_at;
    uint8_t *data;
    size_t size_bytes;
};

/* Zero-initialise all but the first two. The least recently used make room for new ones. */
struct checkpoints {
    struct llama_context *context;
    size_t ceiling_bytes;
    size_t size_bytes, count;
    uint64_t clock;
    struct checkpoint items[CHECKPOINTS_MAX]; /* by count */
};

/* Keeps the state of `sequence`, which holds exactly this run. NULL if it does not fit.
 * This and checkpoints_clear invalidate earlier results. */
struct checkpoint *checkpoints_save(struct checkpoints *store, llama_seq_id sequence,
                                    const struct token_run *run);
/* Likewise, for the state after `count` cells, of this size, that `fill` supplies. */
struct checkpoint *checkpoints_add(struct checkpoints *store, const struct token_run *run,
                                   int32_t count, size_t size_bytes,
                                   bool (*fill)(uint8_t *out, size_t size_bytes, void *source),
                                   void *source);
/* The latest one within the first `count` cells, or NULL. */
struct checkpoint *checkpoints_find(struct checkpoints *store, const struct token_run *run,
                                    int32_t count);
/* After a failure, the sequence must be cleared. */
bool checkpoints_restore(struct checkpoints *store, struct checkpoint *checkpoint,
                         llama_seq_id sequence);
/* Drops some until `size_bytes`, which is within the ceiling, is left under it. */
void checkpoints_make_room(struct checkpoints *store, size_t size_bytes);
void checkpoints_clear(struct checkpoints *store);

#endif
