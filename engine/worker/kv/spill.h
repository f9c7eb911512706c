/* Bytes that wait on disk, in a temporary file that counts against the quota. A thread of their own
 * writes them. Functions that return int give 0 or a negative errno. */
#ifndef ENGINE_WORKER_KV_SPILL_H
#define ENGINE_WORKER_KV_SPILL_H

#include <stddef.h>

#include "engine/worker/kv/state_dir.h"

struct spill;

/* Borrows `data` until spill_wait or spill_free. NULL without memory. */
struct spill *spill_start(const struct state_dir *dir, const void *data, size_t size_bytes);
/* How the writing went. */
int spill_wait(struct spill *spill);
/* After a good spill_wait, these put the bytes in memory or append them to a file. -EBADMSG if they
 * have changed. */
int spill_read(const struct spill *spill, void *out);
int spill_copy(const struct spill *spill, int fd);
/* Removes the file. Accepts NULL. */
void spill_free(struct spill *spill);

#endif
