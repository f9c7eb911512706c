/* Finding the handler for a method and a path. */
#ifndef SERVER_HTTP_ROUTE_H
#define SERVER_HTTP_ROUTE_H

#include "server/http/problem.h"

struct exchange;

struct route {
    const char *method;  /* GET also answers HEAD; NULL ends a table */
    const char *pattern; /* at most one '*', which matches an id, slashes included */
    /* Called with the whole body, on the connection's own thread, so it may block. */
    void (*handle)(struct exchange *exchange);
    const void *detail;         /* for the handler */
    problem_envelope *envelope; /* NULL: the plain one */
    bool public;                /* needs no key, takes no body, and is vital */
    bool vital;                 /* is served past the connection limit */
    bool monitors;              /* answers even when the account is full */
    bool fallback;              /* last in a table: only for paths that no other route has */
    bool streams_lines;         /* of JSON, in place of server-sent events */
};

struct route_match {
    const struct route *route;  /* NULL if none has this method and path */
    problem_envelope *envelope; /* of the path's routes, whatever their method */
    char id[512];               /* cut to fit, which makes it longer than any real id */
    char allowed[64];           /* the path's methods, as in an Allow header; "" for none */
};

/* `path` is decoded and has no query. */
void route_find(const struct route *table, const char *method, const char *path,
                struct route_match *out);

/* The 404 for a path with no route. Its message ends with the route that a slip in a client's base
 * URL would explain, or else with `remark`. Returns -1. */
int route_refuse(const struct route *table, const char *method, const char *path,
                 const char *remark, struct problem *problem);

#endif
