/* Gives up, through Landlock, what a model's engine does not need. It binds only the calling thread
 * and those that it starts later, so call it before there are others. */
#ifndef ENGINE_WORKER_PROCESS_SANDBOX_H
#define ENGINE_WORKER_PROCESS_SANDBOX_H

#include "base/fault.h"
#include "engine/protocol/model.h"

/* Afterwards the process reads none of options->sandbox's paths, but for the folder `own_fd`, which
 * is -1 or lies in the folder of conversations. It starts no program, uses TCP only if it has
 * peers, and writes only to devices, caches and temporary files. Returns 1 then, and 0 if no
 * sandbox is wanted or, with a line in the log, if the kernel has none. */
int sandbox_enter(const struct engine_options *options, int own_fd, struct fault *fault);

#endif
