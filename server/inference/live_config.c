#include "server/inference/live_config.h"

#include <stdlib.h>

struct setup *setup_create(struct config *config, const struct engine_device *device,
                           struct fault *fault)
{
    struct setup *setup = calloc(1, sizeof *setup);
    if (!setup) {
        fault_no_memory(fault);
        return NULL;
    }
    atomic_init(&setup->references, 1);
    setup->config = config_ref(config);
    setup->access = access_create(config, fault);
    if (setup->access)
        setup->catalog = catalog_create(config, device, fault);
    if (setup->catalog)
        return setup;
    setup_unref(setup);
    return NULL;
}

void setup_unref(struct setup *setup)
{
    if (!setup || atomic_fetch_sub(&setup->references, 1) > 1)
        return;
    if (setup->catalog)
        catalog_free(setup->catalog);
    access_free(setup->access);
    config_unref(setup->config);
    free(setup);
}

void server_install(struct server *server, struct setup *setup)
{
    setup->admission = server->admission;
    setup->reloads = &server->reloads;
    pthread_mutex_lock(&server->lock);
    struct setup *old = server->setup;
    server->setup = setup;
    pthread_mutex_unlock(&server->lock);
    setup_unref(old);
}

struct setup *server_setup(struct server *server)
{
    pthread_mutex_lock(&server->lock);
    struct setup *setup = server->setup;
    atomic_fetch_add(&setup->references, 1);
    pthread_mutex_unlock(&server->lock);
    return setup;
}

static struct http_scope enter(void *owner)
{
    struct setup *setup = server_setup(owner);
    return (struct http_scope){setup->config, setup->access, setup};
}

static void leave(void *context)
{
    setup_unref(context);
}

struct http_site server_site(struct server *server, const struct route *routes)
{
    return (struct http_site){routes, enter, leave, server};
}

static void note_model(struct record *record, const struct model_spec *spec, const char *asked)
{
    RECORD_TEXT(record->model, spec ? spec->id : asked);
    record->model_found = spec != NULL;
}

struct model_spec *find_model(const struct exchange *exchange, const char *name,
                              struct fault *fault)
{
    struct model_spec *spec = catalog_find(exchange_setup(exchange)->catalog, name, fault);
    note_model(exchange->record, spec, name);
    if (!spec)
        COPY_TEXT(fault->param, "model");
    return spec;
}

struct model_spec *find_model_for(const struct exchange *exchange, const char *name,
                                  enum engine_task task, struct fault *fault)
{
    if (name && *name)
        return find_model(exchange, name, fault);
    const struct setup *setup = exchange_setup(exchange);
    struct model_spec *spec =
        catalog_find_default(setup->catalog, &setup->config->default_model, task, fault);
    note_model(exchange->record, spec, name);
    if (!spec)
        COPY_TEXT(fault->param, "model");
    return spec;
}
