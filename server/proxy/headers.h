/* What of a request's and an answer's head passes through. Headers are as in engine_post. */
#ifndef SERVER_PROXY_HEADERS_H
#define SERVER_PROXY_HEADERS_H

#include "server/http/exchange.h"

/* Appends the path and the query for the engine. Refuses a path that could leave /v1/. */
int headers_target(const struct exchange *exchange, struct buf *out, struct fault *fault);
/* Appends the headers that are neither about one hop nor roomd's own, such as its key. */
void headers_filter(const struct buf *headers, struct buf *out);
/* The value of the first header of that name, or "". */
const char *headers_find(const struct buf *headers, const char *name);

#endif
