/* The requests under way, and the latest that have ended. Thread-safe: a request's own thread
 * changes its record freely, and the others see the copy that it last published. */
#ifndef SERVER_RECORDS_RECORDS_H
#define SERVER_RECORDS_RECORDS_H

#include "base/buf.h"
#include "server/records/record.h"

enum {
    RECORDS_RECENT_MAX = 256
};

/* A record with an id, whose time runs from now. NULL without memory. */
struct record *records_open(void);
/* Lists it among those under way. */
void records_list(struct record *record);
/* Does nothing unless it is listed. */
void records_publish(struct record *record);
/* Frees it. With `keep`, a copy joins the recent ones. */
void records_close(struct record *record, bool keep);

/* These append struct record. Those under way come oldest first, with their times up to now. The
 * `recent_count` that ended last come newest first; `recent` may be NULL for a count of 0. */
void records_copy(struct buf *running, struct buf *recent, size_t recent_count);

/* Looks among the requests of the same key and model for the longest prompt that is one of
 * `prints`, which ascend by size. Leaves `out_id` alone if there is none. */
void records_find_earlier(const struct record *record, const struct prompt_print *prints,
                          size_t count, char out_id[REQUEST_ID_BYTES]);

#endif
