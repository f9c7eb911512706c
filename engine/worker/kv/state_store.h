/* One model's saved conversations: finds the file for a prompt, and writes a slot's. */
#ifndef ENGINE_WORKER_KV_STATE_STORE_H
#define ENGINE_WORKER_KV_STATE_STORE_H

#include "engine/worker/kv/state_dir.h"
#include "engine/worker/kv/state_file.h"

struct state_store {
    struct cache *cache;
    struct state_dir dir;
    uint64_t key;
    void (*note_work)(void);
};

struct state_match {
    struct state_file file; /* open if `resumed` is not 0 */
    char name[STATE_DIR_NAME_BYTES];
    int32_t matched, resumed;
    struct engine_nearest nearest; /* of all the files, also those that are no use */
};

/* A short text is quick to compute again, and gets no file. A picture never is. */
bool state_store_is_worth_a_file(const struct token_run *run);
/* The fewest tokens that a restore of a file this long must spare. */
int32_t state_store_least_gain(int32_t file_tokens);
/* The file that lets the first `count` cells of `run` resume latest, if it fits a slot and pays to
 * restore it over the `held` that memory has. It then counts as used. */
struct state_match state_store_find(const struct state_store *store, const struct token_run *run,
                                    int32_t count, int32_t held);
void state_store_discard(const struct state_store *store, const char *damaged_name);

/* Whether the slot is worth a file, and has none that is good enough. */
bool state_store_lacks(const struct state_store *store, int32_t slot);
/* Writes it in place of those of its earlier turns. `flush` waits for the disk. It may run as the
 * work of turns_start, while the slot stays as it is. Returns 0 or a negative errno. */
int state_store_write(const struct state_store *store, int32_t slot, int64_t size_bytes,
                      bool flush);

#endif
