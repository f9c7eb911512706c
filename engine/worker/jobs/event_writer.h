/* The thread that writes events to the jobs' sockets and notices when one closes, so that the
 * engine thread never waits for a reader. */
#ifndef ENGINE_WORKER_JOBS_EVENT_WRITER_H
#define ENGINE_WORKER_JOBS_EVENT_WRITER_H

#include "base/units.h"
#include "engine/protocol.h"

/* The unsent events of all jobs, with their buffers' slack and each job's last step. */
#define OUTLET_PLANNED_BYTES (12 * MIB)

struct outlet;
/* One job's socket and unsent events. Any thread may use it, until outbox_end. */
struct outbox;

struct outlet *outlet_create(struct fault *fault);
/* Sends what was put since the last call. */
void outlet_wake(struct outlet *outlet);
bool outlet_has_room(struct outlet *outlet);
/* Closes every socket. No outbox may be in use. */
void outlet_free(struct outlet *outlet);

/* Takes over `fd`. NULL without memory. Check outlet_has_room first. */
struct outbox *outbox_open(struct outlet *outlet, int fd);
/* A failed allocation closes the outbox. */
void outbox_put(struct outbox *outbox, const struct engine_event *event);
/* Its reader is behind: put no more than must be. */
bool outbox_is_full(const struct outbox *outbox);
bool outbox_is_closed(const struct outbox *outbox);
/* Gives the outbox up. Its socket closes once all is sent. */
void outbox_end(struct outbox *outbox);

#endif
