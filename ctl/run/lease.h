/* Taking a lease from the daemon and keeping it. */
#ifndef CTL_RUN_LEASE_H
#define CTL_RUN_LEASE_H

#include <pthread.h>

#include "admission/core/request.h"
#include "base/http_client.h"

/* Fill the first four fields and zero the rest. */
struct lease {
    const struct http_client *client;
    char name[LEASE_NAME_BYTES];
    struct need need;
    int64_t ttl_ms;

    char id[LEASE_ID_BYTES]; /* "" while it is lost */
    bool partial;            /* taken again, and not yet grown back to `need` */
    bool troubled;           /* the user has been told that renewals fail */

    bool kept;
    pthread_t keeper;
    pthread_mutex_t lock; /* of the fields below */
    pthread_cond_t changed;
    struct need held;
    bool ending;
};

/* Waits up to `wait_ms` for room, and for a daemon that is not up. Returns 0, or says why not and
 * returns the exit code. */
int lease_take(struct lease *lease, int64_t wait_ms);

/* Starts a thread that renews it, through restarts of the daemon, and takes it again if it is lost.
 */
void lease_keep(struct lease *lease);
/* What the holder has now. The daemon hears of a large change within about a second. */
void lease_report(struct lease *lease, struct need held);

/* Stops that thread, if there is one, and gives the lease back. */
void lease_release(struct lease *lease);

#endif
