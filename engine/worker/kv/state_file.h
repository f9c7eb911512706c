/* One saved conversation's file: libllama's state, checkpoints, the run of cells, a prediction
 * head's state, and then a footer. */
#ifndef ENGINE_WORKER_KV_STATE_FILE_H
#define ENGINE_WORKER_KV_STATE_FILE_H

#include "engine/worker/kv/cache.h"
#include "engine/worker/kv/state_footer.h"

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
/* How many of the first `count` cells of `run` it seems to start with. */
int32_t state_file_match(const struct state_file *file, const struct token_run *run, int32_t count);
/* As cache_resumable, once it is loaded. */
int32_t state_file_resumable(const struct state_file *file, const struct cache *cache,
                             int32_t matched);
/* Reads all of it: -EBADMSG if it is damaged. */
int state_file_verify(const struct state_file *file, const struct cache *cache,
                      void (*note_work)(void));
/* Fills an empty slot from a verified file whose tokens fit, to be resumed at `wanted`. After
 * false, the slot is still empty. In the work of turns_start, the slot must be reserved. */
bool state_file_load(const struct state_file *file, struct cache *cache, int32_t slot,
                     int32_t wanted);
void state_file_close(const struct state_file *file);

#endif
