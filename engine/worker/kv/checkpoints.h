/* Copies of the part of a sequence's state that cannot be rewound: a sliding window, or a
 * recurrent state. They are found by the cells that led to them, whichever slot holds those. Those
 * of least worth make room for new ones, and go to disk if they are worth that. */
#ifndef ENGINE_WORKER_KV_CHECKPOINTS_H
#define ENGINE_WORKER_KV_CHECKPOINTS_H

#include "engine/worker/kv/spill.h"
#include "engine/worker/text/token_run.h"

enum {
    CHECKPOINTS_MAX = 96, /* in memory and on disk */
    /* A conversation's next turn often rewrites the few tokens that opened the last answer. */
    CHECKPOINT_TAIL_TOKENS = 8,
    CHECKPOINT_DISK_WORTH = 128, /* one that is worth less is not written */
};

struct checkpoint {
    int32_t count;           /* of the cells before it, which never end inside a span */
    uint64_t hash, end_hash; /* of those cells, and of the last few, which is quicker */
    /* Requests may return here from far ahead, as to a system prompt or the start of a task. */
    bool anchor;
    double worth; /* the tokens of prefill that it is expected to spare */
    size_t size_bytes;
    uint8_t *data;       /* NULL while it is only on disk */
    struct spill *spill; /* NULL while it is only in memory */
};

/* Zero-initialise all but the first five. */
struct checkpoints {
    struct llama_context *context;
    size_t ceiling_bytes;
    /* Calls checkpoints_credit for each run that may be resumed. */
    void (*appraise)(void *data);
    void *appraise_data;
    const struct state_dir *dir; /* NULL: nothing goes to disk */

    size_t size_bytes, disk_bytes, count;
    uint8_t *spare; /* NULL, or the memory of the last to leave, which is under the ceiling too */
    size_t spare_bytes;
    int64_t disk_retry_at_ms;
    struct checkpoint *items[CHECKPOINTS_MAX]; /* by count */
};

/* Keeps the state of `sequence`, which holds exactly this run. NULL if it does not fit.
 * Any function that adds, restores or drops one invalidates earlier results. */
struct checkpoint *checkpoints_save(struct checkpoints *store, llama_seq_id sequence,
                                    const struct token_run *run, bool anchor);
/* Likewise, for the state after `count` cells, of this size, that `fill` supplies. */
struct checkpoint *checkpoints_add(struct checkpoints *store, const struct token_run *run,
                                   int32_t count, bool anchor, size_t size_bytes,
                                   bool (*fill)(uint8_t *out, size_t size_bytes, void *source),
                                   void *source);
/* The latest one within the first `count` cells, or NULL. */
struct checkpoint *checkpoints_find(struct checkpoints *store, const struct token_run *run,
                                    int32_t count);
/* After a failure, it is gone and the sequence must be cleared. */
bool checkpoints_restore(struct checkpoints *store, struct checkpoint *checkpoint,
                         llama_seq_id sequence);
/* Appends its bytes to a file. Returns 0 or a negative errno. */
int checkpoints_write(const struct checkpoint *checkpoint, int fd);

/* Adds to the worth of each checkpoint of `run` what it is worth to that, times `weight`. */
void checkpoints_credit(struct checkpoints *store, const struct token_run *run, double weight);
/* Up to `most` that a file of `run` should have, the latest first. Returns their number. */
size_t checkpoints_choose(struct checkpoints *store, const struct token_run *run,
                          const struct checkpoint **out, size_t most);

/* Frees memory until `size_bytes`, which is within the ceiling, is left under it. */
void checkpoints_make_room(struct checkpoints *store, size_t size_bytes);
void checkpoints_clear(struct checkpoints *store);

#endif
