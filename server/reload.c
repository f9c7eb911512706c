#include "server/reload.h"

#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "server/inference/model_template.h"
#include "systemd/service.h"

enum {
    LATE_AFTER_MS = 5000, /* new settings may then take its place, and may name other disks */
    READINGS_MAX = 64,    /* with those that were left behind */
    STOP_WAIT_MS = 1000,
    STOP_PAUSE_MS = 5,
};

/* The main thread and its own each own it, and the last to let go frees it. */
struct reload_reading {
    atomic_int owners;
    enum reload_scope scope;
    int64_t started_ms;
    struct origin origin;
    struct setup *setup; /* the one in force, until the new one is made */
    struct catalog_entry *entries;
    size_t entry_count;
    struct preload preload;
    struct reload_outcome outcome;
};

static atomic_int reading_count;

static void let_go(struct reload_reading *reading)
{
    if (!reading || --reading->owners > 0)
        return;
    preload_stop(&reading->preload);
    catalog_list_free(reading->entries, reading->entry_count);
    setup_unref(reading->setup);
    free(reading);
    reading_count--;
}

/* This can take long, and the list that counts must have the models that came meanwhile. */
static int read_headers(struct catalog *catalog, struct fault *fault)
{
    struct catalog_entry *entries = NULL;
    size_t count = 0;
    int result = catalog_list(catalog, &entries, &count, fault);
    catalog_list_free(entries, count);
    return result;
}

static int read_settings(struct reload_reading *reading, struct fault *fault)
{
    const struct origin *origin = &reading->origin;
    struct buf ignored = {0};
    struct config *config =
        config_reload(origin->argc, origin->argv, reading->setup->config, &ignored, fault);
    COPY_TEXT(reading->outcome.ignored, buf_text(&ignored));
    buf_free(&ignored);
    setup_unref(reading->setup);
    /* The sockets stay as they are, so a file may not take the key off one that needs it. */
    bool is_sound = config && listeners_check_exposure(&origin->listeners, config, fault) == 0;
    reading->setup = is_sound ? setup_create(config, &origin->device, fault) : NULL;
    if (reading->setup)
        model_templates_warn(config);
    config_unref(config);
    return reading->setup ? read_headers(reading->setup->catalog, fault) : -1;
}

static void *read_apart(void *data)
{
    struct reload_reading *reading = data;
    struct fault fault;
    catalog_always_wait();
    if ((reading->scope == RELOAD_SETTINGS && read_settings(reading, &fault) < 0) ||
        catalog_list(reading->setup->catalog, &reading->entries, &reading->entry_count, &fault) < 0)
        reading->outcome.fault = fault;
    else if (reading->scope >= RELOAD_PRELOADS)
        preload_list(&reading->preload, reading->setup);
    let_go(reading);
    return NULL;
}

static void report(struct server *server, enum reload_scope scope,
                   const struct reload_outcome *outcome)
{
    if (scope != RELOAD_SETTINGS) {
        if (outcome->fault.kind)
            log_warn("cannot list the models: %s", outcome->fault.message);
        return;
    }
    if (outcome->fault.kind) {
        log_error("not reloaded, so the old settings stay: %s", outcome->fault.message);
    } else {
        if (*outcome->ignored)
            log_warn("these settings keep their old values until a restart: %s", outcome->ignored);
        log_info("reloaded the settings and the models");
    }
    reload_board_end(&server->reloads, outcome);
    service_ready();
}

static void apply(struct reload *reload, struct server *server)
{
    struct reload_reading *reading = reload->reading;
    struct catalog_entry *entries = reading->entries;
    size_t entry_count = reading->entry_count;
    reading->entries = NULL;
    reading->entry_count = 0;
    /* Admission first, so that it never sees a model from settings that it does not have yet. */
    if (admission_reconfigure(server->admission, reading->setup->config, entries, entry_count,
                              reading->started_ms, &reading->outcome.fault) < 0)
        return;
    if (reading->scope == RELOAD_SETTINGS) {
        log_set_level_by_name(reading->setup->config->log_level);
        server_install(server, reading->setup);
        reading->setup = NULL;
    }
    if (reading->scope >= RELOAD_PRELOADS) {
        preload_stop(&reload->preload);
        reload->preload = reading->preload;
        reading->preload = (struct preload){0};
        preload_start(&reload->preload, server->admission);
    }
}

static int start_reading(struct reload *reload, struct server *server, const struct origin *origin,
                         struct fault *fault)
{
    struct reload_reading *reading = malloc(sizeof *reading);
    if (!reading)
        return fault_no_memory(fault);
    *reading = (struct reload_reading){.owners = 2,
                                       .scope = reload->wanted,
                                       .started_ms = clock_now_ms(),
                                       .origin = *origin,
                                       .setup = server_setup(server)};
    reading_count++;
    int error = thread_start(NULL, "reload", 0, read_apart, reading);
    if (!error) {
        reload->reading = reading;
        return 0;
    }
    reading->owners = 1;
    let_go(reading);
    return fault_set(fault, FAULT_NO_MEMORY, "cannot start a thread: %s", strerror(error));
}

void reload_ask(struct reload *reload, enum reload_scope scope)
{
    reload->wanted = MAX(reload->wanted, scope);
}

static bool gives_way(const struct reload *reload)
{
    return reload->wanted == RELOAD_SETTINGS && reading_count < READINGS_MAX &&
           clock_now_ms() >= reload->reading->started_ms + LATE_AFTER_MS;
}

void reload_advance(struct reload *reload, struct server *server, const struct origin *origin)
{
    struct reload_reading *reading = reload->reading;
    if (reading && reading->owners == 1) {
        if (!reading->outcome.fault.kind)
            apply(reload, server);
        report(server, reading->scope, &reading->outcome);
        if (!reading->outcome.fault.kind || reading->scope != RELOAD_SETTINGS)
            reload->owed = RELOAD_NOTHING;
        reload_ask(reload, reload->owed);
    } else if (reading) {
        if (!gives_way(reload))
            return;
        if (reading->scope != RELOAD_SETTINGS)
            reload->owed = MAX(reload->owed, reading->scope);
    }
    let_go(reading);
    reload->reading = NULL;
    if (reload->wanted == RELOAD_SETTINGS) {
        service_reloading();
        reload_board_begin(&server->reloads);
    }
    struct reload_outcome outcome = {0};
    if (reload->wanted && start_reading(reload, server, origin, &outcome.fault) < 0)
        report(server, reload->wanted, &outcome);
    reload->wanted = RELOAD_NOTHING;
}

void reload_stop(struct reload *reload)
{
    int64_t deadline_ms = clock_now_ms() + STOP_WAIT_MS;
    while (reload->reading && reload->reading->owners > 1 && clock_now_ms() < deadline_ms)
        poll(NULL, 0, STOP_PAUSE_MS);
    let_go(reload->reading);
    preload_stop(&reload->preload);
    *reload = (struct reload){0};
}
