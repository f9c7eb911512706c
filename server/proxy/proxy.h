/* Requests for models that an external engine serves. */
#ifndef SERVER_PROXY_PROXY_H
#define SERVER_PROXY_PROXY_H

#include "server/http/exchange.h"

/* Handles the request if it names such a model. Otherwise it leaves the exchange as it was. */
bool proxy_take(struct exchange *exchange);

/* For the routes that only an external engine can have. */
void handle_foreign_route(struct exchange *exchange);

#endif
