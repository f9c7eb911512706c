/* The folder of saved conversations, which all engines share: its names, drafts and quota.
 * Functions that return int give 0 or a negative errno. */
#ifndef ENGINE_WORKER_KV_STATE_DIR_H
#define ENGINE_WORKER_KV_STATE_DIR_H

#include <limits.h>
#include <stdint.h>

enum {
    SHELF_FILES_MAX = 256,
    SHELF_NAME_BYTES = 64,
};

struct shelf {
    char path[PATH_MAX];
    int64_t quota_bytes;
};

/* Conversations of one model that open alike. Only those can be of use to each other. */
struct shelf_group {
    uint64_t key, opening;
};

/* Room for one file. It counts against the quota until it is published or closed, or the process
 * ends. */
struct shelf_draft {
    char path[PATH_MAX + 2 * SHELF_NAME_BYTES]; /* of the file, which the caller creates */
    char name[SHELF_NAME_BYTES];
    int shelf_fd, lock_fd;
};

/* Also removes what killed engines left, and what a lowered quota has no room for. */
void shelf_open(struct shelf *shelf, const char *state_dir, int64_t quota_bytes);

/* Calls `visit` with each file of the group. */
void shelf_visit(const struct shelf *shelf, struct shelf_group group,
                 void (*visit)(int shelf_fd, const char *name, void *data), void *data);
void shelf_remove(const struct shelf *shelf, const char *name);

/* Removes the least recently used files to make room. -EDQUOT or -ENOSPC if that cannot do it. */
int shelf_open_draft(const struct shelf *shelf, int64_t size_bytes, struct shelf_draft *out);
int shelf_publish(const struct shelf *shelf, const struct shelf_draft *draft,
                  struct shelf_group group, uint64_t id);
void shelf_close_draft(const struct shelf_draft *draft);

#endif
