/* What every request shares: admission, and the settings in force when the request arrived. */
#ifndef SERVER_INFERENCE_LIVE_CONFIG_H
#define SERVER_INFERENCE_LIVE_CONFIG_H

#include <pthread.h>
#include <stdatomic.h>

#include "admission/admission.h"
#include "server/http/exchange.h"
#include "server/inference/reload_board.h"

/* A configuration and what is built from it. Immutable once installed, and reference-counted. */
struct setup {
    atomic_int references;
    struct config *config;
    struct access *access;
    struct catalog *catalog;
    struct admission *admission;  /* the server's, once installed */
    struct reload_board *reloads; /* likewise */
};

/* Takes its own reference to `config`. */
struct setup *setup_create(struct config *config, const struct engine_device *device,
                           struct fault *fault);
void setup_unref(struct setup *setup);

struct server {
    struct admission *admission;
    pthread_mutex_t lock; /* guards `setup` */
    struct setup *setup;
    struct reload_board reloads;
};

/* Takes over `setup`. Requests under way keep the one that they began with. */
void server_install(struct server *server, struct setup *setup);
/* A new reference to the current setup. */
struct setup *server_setup(struct server *server);

/* How the HTTP front end gives each request its setup. Borrows `server` and `routes`. */
struct http_site server_site(struct server *server, const struct route *routes);

/* The setup that the request began with. */
static inline struct setup *exchange_setup(const struct exchange *exchange)
{
    return exchange->scope.context;
}

/* The model of that id or alias, or NULL. The caller owns a reference. Notes it in the request's
 * record. */
struct model_spec *find_model(const struct exchange *exchange, const char *name,
                              struct fault *fault);
/* The same, but a name that is NULL or "" stands for the default model for that task. */
struct model_spec *find_model_for(const struct exchange *exchange, const char *name,
                                  enum engine_task task, struct fault *fault);

#endif
