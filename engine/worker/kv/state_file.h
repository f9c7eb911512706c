/* One saved conversation's file: libllama's state, checkpoints, tokens, and then a footer. */
#ifndef ENGINE_WORKER_KV_STATE_FILE_H
#define ENGINE_WORKER_KV_STATE_FILE_H

#include "engine/worker/kv/cache.h"

enum {
    STATE_FILE_CHECKPOINTS_MAX = 2
};

struct state_file_footer {
    uint64_t key;
    int64_t state_bytes;
    int64_t checkpoint_bytes[STATE_FILE_CHECKPOINTS_MAX];
    int32_t checkpoint_positions[STATE_FILE_CHECKPOINTS_MAX]; /* 0 for none */
    int32_t token_count, prompt_count;
    uint64_t body_hash;
    uint64_t footer_hash; /* of the fields above */
    char magic[12];
    uint32_t version;
};

struct state_file {
    int fd;
    struct state_file_footer footer;
};

/* About the size of the file that state_file_write makes. */
int64_t state_file_size_bytes(struct cache *cache, int32_t slot);
/* Creates the file from a slot. `note_work` is called as the work advances, on any thread. Returns
 * 0 or a negative errno; close the file only after 0. */
int state_file_write(struct state_file *out, const char *path, uint64_t key, struct cache *cache,
                     int32_t slot, void (*note_work)(void));

/* Checks only the footer: -EBADMSG if that is damaged, or of another version or key. */
int state_file_open(struct state_file *out, int folder_fd, const char *name, uint64_t key);
/* How many of these tokens it seems to start with. */
int32_t state_file_match(const struct state_file *file, const llama_token *tokens, int32_t count);
/* As cache_resumable, once it is loaded. */
int32_t state_file_resumable(const struct state_file *file, const struct cache *cache,
                             int32_t matched);
/* Reads all of it: -EBADMSG if it is damaged. */
int state_file_verify(const struct state_file *file, const struct cache *cache,
                      void (*note_work)(void));
/* Fills an empty slot from a verified file whose tokens fit, to be resumed at `wanted`. After
 * false, the slot is still empty. */
bool state_file_load(const struct state_file *file, struct cache *cache, int32_t slot,
                     int32_t wanted);
void state_file_close(const struct state_file *file);

#endif
