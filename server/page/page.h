/* The files that are built into the binary. They hold no data. */
#ifndef SERVER_PAGE_PAGE_H
#define SERVER_PAGE_PAGE_H

#include "server/http/exchange.h"

/* The status page or, on a route with an id, that file of it. */
void handle_page(struct exchange *exchange);
void handle_openapi(struct exchange *exchange);

#endif
