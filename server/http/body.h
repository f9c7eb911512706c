/* Receiving request bodies, within a limit for each and the account's ceiling for all. */
#ifndef SERVER_HTTP_BODY_H
#define SERVER_HTTP_BODY_H

#include "base/units.h"
#include "server/http/exchange.h"

#define BODY_MAX_BYTES (32 * MIB)

/* Makes sure of room for a body that is announced as this large, before it is sent. */
int body_expect(uint64_t size_bytes, struct fault *fault);

/* Keeps the next piece, or drops the whole body and says why. */
int body_add(struct exchange *exchange, const char *data, size_t size_bytes, struct fault *fault);

/* Frees the body and its tree. */
void body_release(struct exchange *exchange);

#endif
