/* Every route that the daemon serves. */
#ifndef SERVER_API_ROUTES_H
#define SERVER_API_ROUTES_H

#include "server/http/route.h"

extern const struct route API_ROUTES[];

#endif
