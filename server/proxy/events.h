/* Putting roomd's own words into an external engine's event stream. */
#ifndef SERVER_PROXY_EVENTS_H
#define SERVER_PROXY_EVENTS_H

#include "engine/engine.h"
#include "server/http/exchange.h"

/* How much of `text` is whole events. */
size_t events_whole_bytes(const struct buf *text);

/* Appends a classified problem as the route's dialect ends a failed stream. */
void events_write_failure(const struct route_match *match, const struct problem *problem,
                          struct buf *out);

/* Words an engine's answer that is no stream, for a client that already has its 200. */
void events_explain_answer(const struct engine_answer *answer, struct problem *problem);

#endif
