/* The command that `roomctl run` starts and watches. It stays in roomctl's process group, so the
 * terminal, job control and pipes work as they would without roomctl. */
#ifndef CTL_RUN_COMMAND_PROCESS_H
#define CTL_RUN_COMMAND_PROCESS_H

#include <signal.h>

#include "admission/counters/process_tree.h"

struct command_process {
    pid_t pid;
    sigset_t awaited;
    struct tree_usage now;
    struct need peak;
    int64_t largest_file_bytes;
    int64_t own_peak_bytes; /* the command's high-water mark starts at roomctl's */
    size_t own_children;    /* that a shell left us, as with 2> >(tee log) */
    int64_t next_sample_ms;
    bool ended;
    int exit_code; /* as a shell gives it */
};

/* Starts `argv` without a shell. If it cannot, says why, sets the exit code and returns false.
 * Call it before threads start: it blocks the signals that it forwards, for good. */
bool command_process_start(struct command_process *job, char *const *argv);

/* Forwards signals until it has taken the next measurement. False once the command has ended. */
bool command_process_watch(struct command_process *job);

/* How many of its processes the latest measurement found. */
size_t command_process_count(const struct command_process *job);

#endif
