/* Turns the bytes of tokens into text that is safe to send: whole UTF-8 characters, no NUL, and
 * no part of a stop string. The result does not depend on how the bytes were split. */
#ifndef ENGINE_WORKER_TEXT_STOP_FILTER_H
#define ENGINE_WORKER_TEXT_STOP_FILTER_H

#include "base/buf.h"
#include "engine/protocol/job.h"
#include "engine/worker/text/line_limit.h"
#include "engine/worker/text/substring.h"

/* Zero-initialise it, and free `text`, where a failed allocation shows. */
struct stop_filter {
    const struct substring *stops; /* may be set later, after stop_filter_end */
    size_t stop_count;
    bool paused;  /* no stop string applies; not to be set again once text has passed without it */
    bool stopped; /* text ends before stops[stop_index], and further bytes are ignored */
    int32_t stop_index;
    struct line_limit lines;
    bool limited; /* it was `lines` that stopped it */

    struct buf text;
    size_t held_bytes; /* the end of `text` that may yet become a stop string */
    uint16_t matched_bytes[ENGINE_STOPS_MAX];
    uint8_t partial[4];
    size_t partial_bytes;
};

void stop_filter_add(struct stop_filter *filter, const char *bytes, size_t size_bytes);
/* No more bytes follow: releases what was held. */
void stop_filter_end(struct stop_filter *filter);
/* How much of `text` may be sent. Remove it with buf_consume. */
size_t stop_filter_ready_bytes(const struct stop_filter *filter);

#endif
