/* The thread that writes events to the jobs' sockets and notices when one closes, so that the
 * engine thread never waits for a reader. */
#ifndef ENGINE_WORKER_JOBS_EVENT_WRITER_H
#define ENGINE_WORKER_JOBS_EVENT_WRITER_H

#include "base/units.h"
#include "engine/protocol/job.h"

/* The unsent events of all jobs, with their buffers' slack and each job's last step. */
#define EVENT_WRITER_PLANNED_BYTES (12 * MIB)

struct event_writer;
/* One job's socket and unsent events. Any thread may use it, until outbox_end. */
struct outbox;

struct event_writer *event_writer_create(struct fault *fault);
/* Sends what was put since the last call. */
void event_writer_wake(struct event_writer *writer);
bool event_writer_has_room(struct event_writer *writer);
/* Closes every socket. No outbox may be in use. */
void event_writer_free(struct event_writer *writer);

/* Takes over `fd`. NULL without memory. Check event_writer_has_room first. */
struct outbox *outbox_open(struct event_writer *writer, int fd);
/* A failed allocation closes the outbox. */
void outbox_put(struct outbox *outbox, const struct engine_event *event);
/* The same, for an event that must not wait for the end of a step. */
void outbox_send(struct outbox *outbox, const struct engine_event *event);
/* Its reader is behind: put no more than must be. */
bool outbox_is_full(const struct outbox *outbox);
bool outbox_is_closed(const struct outbox *outbox);
/* Gives the outbox up. Its socket closes once all is sent. */
void outbox_end(struct outbox *outbox);

#endif
