/* Saved conversations on disk: their names, temporary files and quota. Each key has a folder, so
 * that an engine's sandbox can shut out the others, in one folder that has the lock and the quota.
 * Functions that return int give 0 or a negative errno. */
#ifndef ENGINE_WORKER_KV_STATE_DIR_H
#define ENGINE_WORKER_KV_STATE_DIR_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "engine/protocol/model.h"

enum {
    STATE_DIR_FILES_MAX = 256,
    STATE_DIR_NAME_BYTES = 64,
};

struct state_dir {
    char path[PATH_MAX], shared_path[PATH_MAX];
    int64_t quota_bytes;
};

/* Conversations of one model that open alike. Only those can be of use to each other. */
struct state_dir_group {
    uint64_t key, opening;
};

/* Room for one file. It counts against the quota until it is published or closed, or the process
 * ends. */
struct state_dir_temp {
    char path[PATH_MAX + 2 * STATE_DIR_NAME_BYTES]; /* of the file, which the caller creates */
    char name[STATE_DIR_NAME_BYTES];
    int dir_fd, lock_fd;
};

/* Makes the key's folder, which stays while the returned descriptor is open. -1 if it cannot. */
int state_dir_claim(const struct engine_saving *saving);
/* Whether that folder has since been deleted, moved or replaced. */
bool state_dir_is_gone(const struct engine_saving *saving, int claimed_fd);

/* Also removes what killed engines left, and what a lowered quota has no room for. */
void state_dir_open(struct state_dir *dir, const struct engine_saving *saving);

/* Calls `visit` with each file of the group. */
void state_dir_visit(const struct state_dir *dir, struct state_dir_group group,
                     void (*visit)(int dir_fd, const char *name, void *data), void *data);
void state_dir_remove(const struct state_dir *dir, const char *name);

/* Removes the least recently used files to make room. -EDQUOT or -ENOSPC if that cannot do it. */
int state_dir_open_temp(const struct state_dir *dir, int64_t size_bytes,
                        struct state_dir_temp *out);
int state_dir_publish(const struct state_dir *dir, const struct state_dir_temp *temp,
                      struct state_dir_group group, uint64_t id);
void state_dir_close_temp(const struct state_dir_temp *temp);

#endif
