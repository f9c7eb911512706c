/* Receiving request bodies, within a limit for each and a ceiling for all of them together. */
#ifndef SERVER_HTTP_BODY_H
#define SERVER_HTTP_BODY_H

#include "base/units.h"
#include "server/http/exchange.h"

#define BODY_MAX_BYTES (32 * MIB)
/* Bodies and their parse trees. The largest possible request takes about 340 MiB of it. */
#define BODIES_MAX_BYTES (512 * MIB)

/* FAULT_TOO_LARGE if a body of this size passes the limit. */
int body_check_size(uint64_t size_bytes, struct fault *fault);

/* Keeps the next piece, or drops the whole body and says why. */
int body_add(struct exchange *exchange, const char *data, size_t size_bytes, struct fault *fault);

/* Frees the body and its tree. */
void body_release(struct exchange *exchange);

#endif
