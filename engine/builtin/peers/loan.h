/* One lease with an RPC server, on one peer. Every call waits for the network. Each returns 0, or
 * fills a failure that names the peer and returns -1. */
#ifndef ENGINE_BUILTIN_PEERS_LOAN_H
#define ENGINE_BUILTIN_PEERS_LOAN_H

#include "base/http_client.h"
#include "engine/interface/launch.h"

struct loan {
    const char *url;
    const char *model; /* its name */
    const struct engine_peering *peering;
    struct http_client *client;
    const atomic_bool *cancel;
    cJSON *terms; /* of its budget, as first read */
    struct engine_peer peer;
    char path[64];             /* "/leases/ID", or "" while there is no lease */
    int64_t held_device_bytes; /* to report with each renewal */
    int64_t renewed_ms;        /* when the last call that the peer granted began */
    int64_t elsewhere_bytes;   /* room that others hold on the model's other hosts */
};

/* With the first three fields set. Reads the peer's room and checks its runtime; takes nothing.
 * This call and the next two give up once *cancel is true. */
int loan_inquire(struct loan *loan, const atomic_bool *cancel, struct engine_failure *failure);
/* Takes a lease that is enough for a dry run. Its RPC server is then listening. */
int loan_take(struct loan *loan, struct engine_failure *failure);
int loan_resize(struct loan *loan, struct need need, struct engine_failure *failure);
/* A peer that does not answer is given up once `patience_ms` have passed since it last did. */
int loan_renew(struct loan *loan, int64_t patience_ms, struct engine_failure *failure);
/* Words a refused allocation as this peer's refusal. */
void loan_blame_allocator(const struct loan *loan, struct engine_failure *failure);
/* Releases the lease if there is one, even when cancelled. */
void loan_close(struct loan *loan);

#endif
