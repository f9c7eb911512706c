/* The one account of the memory that the daemon takes for requests: bodies, parsed trees, renders,
 * grammars and unsent answers.
 *
 * A request's thread enters the request's share. From then on every buf, arena and cJSON tree that
 * it grows is charged, as is what it takes through account_malloc. Past the ceiling such an
 * allocation fails like any other, and account_explain says why. On a thread with no share,
 * nothing is counted or refused.
 *
 * So that a burst does not fail as a whole, an allocation may first wait a few seconds for other
 * requests to be refused and give their room back. Make no large one under a shared lock. */
#ifndef BASE_ACCOUNT_H
#define BASE_ACCOUNT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/fault.h"

/* One request's part. Zero-initialise it. The fields are account.c's. */
struct account_share {
    size_t used_bytes;
    size_t taken_bytes;    /* from the account: that, what is reserved, and freed small blocks */
    size_t settled_bytes;  /* taken_bytes at the last account_settle */
    size_t promised_bytes; /* its part of account_state.promised_bytes */
    enum fault_kind refusal;
    bool exempt;
    bool leaving; /* it has been refused, so what it holds will soon come back */
};

/* Makes `share` this thread's, and returns the one that was. Enter NULL around work on something
 * that requests have in common, which must not fail for one request's size. */
struct account_share *account_enter(struct account_share *share);
/* Gives back all that the share holds, and leaves it. */
void account_close(void);

/* As their namesakes. Plain free() takes such a block too, which then stays charged. */
void *account_malloc(size_t size_bytes);
void *account_calloc(size_t count, size_t each_bytes);
void *account_realloc(void *block, size_t size_bytes);
void account_free(void *block);
/* Stops charging for a block that lives on. */
void account_disown(void *block);

/* Charges memory that was taken some other way, until the share closes. This and the next also
 * fail if any allocation has been refused, so that none goes unnoticed. */
int account_charge(size_t size_bytes, struct fault *fault);
/* Makes sure of room for this much more, until account_settle, so that work that cannot fit is
 * refused before it starts. */
int account_reserve(size_t size_bytes, struct fault *fault);
/* Ends a stage of the work: gives back what is reserved or freed. */
void account_settle(void);
/* From now on the share is counted but never refused. For work that is small and must not fail. */
void account_exempt(void);

bool account_was_refused(void);
/* If the share has been refused, fills `fault` and exempts it, so that the error can be written:
 * FAULT_TOO_LARGE if no account would hold it, and otherwise FAULT_QUEUE_FULL. */
bool account_explain(struct fault *fault);

struct account_state {
    int64_t held_bytes;
    int64_t promised_bytes; /* the large reservations among them, which may be untouched yet */
    int64_t ceiling_bytes;
};

struct account_state account_read(void);
/* Moves the ceiling, given how much more the process could take now; INT64_MAX if unknown. */
void account_follow(int64_t spare_bytes);

#endif
