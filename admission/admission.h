/* Everything that takes memory, or asks about it, goes through a ticket: any thread
 * opens one, waits on its descriptor, and closes it. One thread of admission's own decides. */
#ifndef ADMISSION_ADMISSION_H
#define ADMISSION_ADMISSION_H

#include "admission/catalog/catalog.h"
#include "admission/core/request.h"
#include "admission/report/snapshot.h"
#include "base/json.h"

struct admission;

/* Binds the counters, restores the stored leases and starts the thread. Sets the device's
 * capacity_bytes, which a catalog needs. */
struct admission *admission_start(struct config *config, struct engine_device *device,
                                  struct fault *fault);
/* Tickets opened after this are decided under `config`. An engine whose model is not in `entries`,
 * or would now start otherwise, ends once it is idle. That list was begun at `listed_ms`. It is
 * taken over even by a failure, which changes nothing else.
 * Call it once after the start too: it tells admission which names share an engine. */
int admission_reconfigure(struct admission *admission, struct config *config,
                          struct catalog_entry *entries, size_t entry_count, int64_t listed_ms,
                          struct fault *fault);
/* From now on /health says "stopping", and no lease expires, since its renewal may be waiting for
 * the next daemon. Requests are decided as before. */
void admission_announce_stop(struct admission *admission);
/* From now on, waiting and new requests for memory get FAULT_STOPPING. Grants run on. */
void admission_close(struct admission *admission);
/* Fails every grant with FAULT_STOPPING and ends the engines. */
void admission_revoke_all(struct admission *admission);
/* Once every ticket is closed: does both of the above, waits for the engines up to a deadline,
 * and frees it. Accepts NULL. */
void admission_stop(struct admission *admission);
/* The same while tickets may still be open, just before the process ends: it frees nothing that
 * they use. */
void admission_halt(struct admission *admission);

/* The body of /health, from the latest reading: it waits for nothing. The caller owns it.
 * *out_serving is false when stopping or stuck. */
cJSON *admission_health(struct admission *admission, bool *out_serving);
/* The body of /budget/history, likewise. */
cJSON *admission_history(struct admission *admission);

/* The context of the model's engine or, without one, its largest, likewise. */
int32_t admission_context(struct admission *admission, const struct model_spec *spec);

struct ticket;

/* Copies the request and takes its own reference to the spec. FAULT_QUEUE_FULL past max_queue. */
struct ticket *ticket_open(struct admission *admission, const struct admission_request *request,
                           struct fault *fault);
/* Readable once the state may have changed. */
int ticket_fd(const struct ticket *ticket);
/* Never blocks. Clears the descriptor. */
enum ticket_state ticket_state(struct ticket *ticket);

/* While it is not granted: whether an engine plans or loads for it. Otherwise it waits for room. */
bool ticket_is_loading(const struct ticket *ticket);

/* Once granted, and until ticket_close, even if the ticket has failed since. */
struct engine *ticket_engine(const struct ticket *ticket);
const struct engine_model *ticket_model(const struct ticket *ticket);

/* TICKET_DONE: the answer, valid until ticket_close. NULL if memory ran out. */
const struct admission_snapshot *ticket_snapshot(struct ticket *ticket);
/* The same as a body, which the caller owns. A change to the leases is stored before this returns.
 */
cJSON *ticket_take_answer(struct ticket *ticket);
/* Copies into the answer to a REQUEST_BUDGET the requests that wait inside engines, which admission
 * does not see, the oldest first. False if memory ran out. */
bool ticket_add_slot_waits(struct ticket *ticket, const struct waiting_status *waits, size_t count);

struct ticket_failure {
    const struct fault *fault; /* valid until ticket_close */
    int32_t retry_after_s;     /* 0: send no Retry-After */
    bool final;                /* a retry cannot succeed */
};

/* TICKET_FAILED. For FAULT_NO_ROOM, adds the refusal's figures to the JSON object `error`. */
struct ticket_failure ticket_failure(const struct ticket *ticket, cJSON *error);

/* Withdraws the request, or lets go of the model. Close its stream or call first. Accepts NULL. */
void ticket_close(struct ticket *ticket);

#endif
