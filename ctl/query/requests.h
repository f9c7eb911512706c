/* The daemon's records of requests, for people. */
#ifndef CTL_QUERY_REQUESTS_H
#define CTL_QUERY_REQUESTS_H

#include "ctl/query/query.h"

/* Prints the running ones of a /requests answer under a heading, or nothing if there are none. */
void requests_print_running(struct screen *screen, const cJSON *body);

#endif
