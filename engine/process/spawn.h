/* Finds roomd-engine and starts it in a clean state. */
#ifndef ENGINE_PROCESS_SPAWN_H
#define ENGINE_PROCESS_SPAWN_H

#include "engine/interface/device.h"

/* As engine_locate(NULL), for the program at `executable` instead of this one. */
int spawn_locate_beside(const char *executable, struct fault *fault);

struct spawn_fds {
    int output; /* becomes stdout and stderr */
    int control;
    int submit; /* or -1 */
};

/* Opens `output` and `control`, and our ends of them; our end of the output does not block.
 * Returns 0, or an errno with all four at -1. */
int spawn_open_fds(struct spawn_fds *fds, int *out_control_fd, int *out_output_fd);

/* Starts it in a process group of its own, with `additions` as in engine_launch. The kernel kills
 * it when the calling thread ends. `flag` is its one argument, or NULL. Returns 0 or an errno. */
int spawn_engine(const char *flag, struct spawn_fds fds, const char *const *additions,
                 pid_t *out_pid);
/* The same for any program. */
int spawn_program(const char *path, char *const *words, struct spawn_fds fds,
                  const char *const *additions, pid_t *out_pid);

/* Words an errno of the calls above. Returns -1. */
int spawn_explain(int error, const char *program, struct fault *fault);

#endif
