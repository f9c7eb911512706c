/* Loads the models that have `preload` set, one after another, while the daemon serves. */
#ifndef SERVER_PRELOAD_H
#define SERVER_PRELOAD_H

#include "server/inference/live_config.h"

struct preload {
    struct admission *admission;
    struct catalog_entry *entries;
    size_t count, next;
    struct ticket *ticket;
};

/* Reads the disk, on any thread. Failures are logged, here and later: a model that cannot be
 * preloaded still loads on demand. */
void preload_list(struct preload *preload, const struct setup *setup);
void preload_start(struct preload *preload, struct admission *admission);
/* Readable when preload_advance has work; -1 once all is done. */
int preload_fd(const struct preload *preload);
void preload_advance(struct preload *preload);
/* Withdraws what is left. */
void preload_stop(struct preload *preload);

#endif
