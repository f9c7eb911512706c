/* One saved conversation's file: libllama's state, checkpoints, tokens, and then a footer. */
#ifndef ENGINE_WORKER_KV_STATE_FILE_H
#define ENGINE_WORKER_KV_STATE_FILE_H

#include "engine/worker/kv/cache.h"

enum {
    RECORD_CHECKPOINTS_MAX = 2
};

struct record_footer {
    uint64_t key;
    int64_t state_bytes;
    int64_t checkpoint_bytes[RECORD_CHECKPOINTS_MAX];
    int32_t checkpoint_positions[RECORD_CHECKPOINTS_MAX]; /* 0 for none */
    int32_t token_count, prompt_count;
    uint64_t body_hash;
    uint64_t footer_hash; /* of the fields above */
    char magic[12];
    uint32_t version;
};

struct record {
    int fd;
    struct record_footer footer;
};

/* About the size of the file that record_write makes. */
int64_t record_size_bytes(struct cache *cache, int32_t slot);
/* Creates the file from a slot. `pulse` is called as the work advances, on any thread. Returns 0
 * or a negative errno; close the record only after 0. */
int record_write(struct record *out, const char *path, uint64_t key, struct cache *cache,
                 int32_t slot, void (*pulse)(void));

/* Checks only the footer: -EBADMSG if that is damaged, or of another version or key. */
int record_open(struct record *out, int folder_fd, const char *name, uint64_t key);
/* How many of these tokens it seems to start with. */
int32_t record_match(const struct record *record, const llama_token *tokens, int32_t count);
/* As cache_resumable, once it is loaded. */
int32_t record_resumable(const struct record *record, const struct cache *cache, int32_t matched);
/* Reads all of it: -EBADMSG if it is damaged. */
int record_verify(const struct record *record, const struct cache *cache, void (*pulse)(void));
/* Fills an empty slot from a verified record whose tokens fit, to be resumed at `wanted`. After
 * false, the slot is still empty. */
bool record_load(const struct record *record, struct cache *cache, int32_t slot, int32_t wanted);
void record_close(const struct record *record);

#endif
