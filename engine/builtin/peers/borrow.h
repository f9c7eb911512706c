/* The leases of one split engine, taken all or nothing. Its supervising thread makes these calls,
 * which wait for the network. Each accepts NULL, for an engine without peers; those that take a
 * failure return 0, or fill it and return -1. */
#ifndef ENGINE_BUILTIN_PEERS_BORROW_H
#define ENGINE_BUILTIN_PEERS_BORROW_H

#include <stdatomic.h>

#include "engine/process/log_clues.h"

struct borrowing;

/* Takes a small lease on each peer, and describes the hosts in *out_split. Calls give up once
 * *cancel is true. Close *out also after a failure. */
int borrow_open(const struct engine_launch *launch, const atomic_bool *cancel,
                struct borrowing **out, struct engine_split *out_split,
                struct engine_failure *failure);

/* Grows the leases to the plan's shares, once. Unless `must`, it leaves the peers alone if this
 * host's own part has no room. */
int borrow_grow(struct borrowing *borrowing, const struct engine_plan *plan, bool must,
                struct engine_failure *failure);
/* The peers now hold the plan's buffers. */
void borrow_loaded(struct borrowing *borrowing, const struct engine_plan *plan);

/* When borrow_renew next has work. */
int64_t borrow_due_ms(const struct borrowing *borrowing);
int borrow_renew(struct borrowing *borrowing, struct engine_failure *failure);

/* Replaces the engine's own failure if a peer is behind it. */
void borrow_blame(struct borrowing *borrowing, const struct log_clues *clues,
                  struct engine_failure *failure);
/* Releases every lease, and makes *borrowing NULL. */
void borrow_close(struct borrowing **borrowing);

#endif
