/* What every request shares: admission, and the settings in force when the request arrived. */
#ifndef SERVER_INFERENCE_SETUP_H
#define SERVER_INFERENCE_SETUP_H

#include <pthread.h>
#include <stdatomic.h>

#include "admission/admission.h"
#include "server/http/access.h"

/* A configuration and what is built from it. Immutable once installed, and reference-counted. */
struct setup {
    atomic_int references;
    struct config *config;
    struct access *access;
    struct catalog *catalog;
};

/* Takes its own reference to `config`. */
struct setup *setup_create(struct config *config, const struct engine_device *device,
                           struct fault *fault);
void setup_unref(struct setup *setup);

struct server {
    struct admission *admission;
    pthread_mutex_t lock; /* guards `setup` */
    struct setup *setup;
};

/* Takes over `setup`. Requests under way keep the one that they began with. */
void server_install(struct server *server, struct setup *setup);
/* A new reference to the current setup. */
struct setup *server_setup(struct server *server);

#endif
