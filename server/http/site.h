/* What the HTTP front end serves, without knowing what that is. */
#ifndef SERVER_HTTP_SITE_H
#define SERVER_HTTP_SITE_H

#include "server/http/access.h"
#include "server/http/route.h"

/* The settings that one request runs under. */
struct http_scope {
    const struct config *config;
    const struct access *access;
    void *context; /* the site's own, for its handlers */
};

struct http_site {
    const struct route *routes;
    /* Any thread. The scope stays valid until `leave` is given its context. */
    struct http_scope (*enter)(void *owner);
    void (*leave)(void *context);
    void *owner;
};

#endif
