/* Landlock allows a folder, and not its name. So a sandboxed engine whose folder of conversations
 * is deleted or moved can use no new one, and only another process can take its place. */
#ifndef ENGINE_WORKER_KV_FOLDER_WATCH_H
#define ENGINE_WORKER_KV_FOLDER_WATCH_H

#include "base/fault.h"
#include "engine/protocol/model.h"

/* Calls `lost` once, on a thread of its own, when the key's folder is no longer the one that
 * state_dir_claim gave. One for each process. Borrows `saving` for ever. */
int folder_watch_start(const struct engine_saving *saving, int claimed_fd, void (*lost)(void),
                       struct fault *fault);

#endif
