/* Where a request asks the main thread for a reload, and learns how it went. Thread-safe. */
#ifndef SERVER_INFERENCE_RELOAD_BOARD_H
#define SERVER_INFERENCE_RELOAD_BOARD_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/fault.h"

struct reload_outcome {
    struct fault fault; /* FAULT_NONE if the new settings are in force */
    char ignored[256];  /* the changed settings that need a restart, as "listen, gpu" */
};

/* Initialise the lock, and zero the rest. */
struct reload_board {
    pthread_mutex_t lock;
    int64_t begun, ended; /* counts of reloads */
    struct reload_outcome last;
};

/* Returns the number of a reload that has not read anything yet. Askers may share one. */
int64_t reload_board_ask(struct reload_board *board);
/* False until that reload has ended. *out is then its outcome, or a later one's. */
bool reload_board_read(struct reload_board *board, int64_t number, struct reload_outcome *out);

/* For the main thread, around each reload. */
void reload_board_begin(struct reload_board *board);
void reload_board_end(struct reload_board *board, const struct reload_outcome *outcome);
/* No reload will follow: whoever waits or asks gets FAULT_STOPPING. */
void reload_board_close(struct reload_board *board);

#endif
