/* Brings one saved conversation back into an idle slot, in three parts, so that the long one can
 * take turns with the engine's steps. Whatever fails here is logged, and costs only a prefill. */
#ifndef ENGINE_WORKER_GENERATE_RESTORE_H
#define ENGINE_WORKER_GENERATE_RESTORE_H

#include "engine/worker/kv/state_store.h"

struct restore {
    const struct state_store *store;
    struct state_match found;
    int32_t slot;
    int64_t start_us;
    bool has_cells, loaded;
    int read_result;
};

/* Takes over the file of `found`, empties the slot and sets its cells aside. restore_end follows
 * unless this fails. */
int restore_begin(struct restore *restore, const struct state_store *store,
                  const struct state_match *found, int32_t slot, struct fault *fault);
/* Checks and loads the file of that `struct restore`. It may run as the work of turns_start, while
 * no sequence starts. */
void restore_read(void *data);
/* Returns whether the slot holds the conversation. `how` ends the log's line. */
bool restore_end(struct restore *restore, const char *how);

#endif
