#include "server/reload.h"

#include "base/log.h"
#include "server/inference/model_template.h"

static int install(struct server *server, const struct origin *origin, struct config *config,
                   struct fault *fault)
{
    /* The sockets stay as they are, so a file may not take the key off one that needs it. */
    if (listeners_check_exposure(&origin->listeners, config, fault) < 0)
        return -1;
    struct setup *setup = setup_create(config, &origin->device, fault);
    /* Admission first, so that it never sees a model from settings that it does not have yet. */
    if (!setup || admission_reconfigure(server->admission, config, setup->catalog, fault) < 0) {
        setup_unref(setup);
        return -1;
    }
    server_install(server, setup);
    return 0;
}

int reload_settings(struct server *server, const struct origin *origin, struct fault *fault)
{
    struct buf ignored = {0};
    struct reload_outcome outcome = {0};
    reload_board_begin(&server->reloads);
    struct config *config =
        config_reload(origin->argc, origin->argv, server->setup->config, &ignored, fault);
    int result = config ? install(server, origin, config, fault) : -1;
    if (result == 0) {
        log_set_level_by_name(config->log_level);
        if (ignored.size_bytes)
            log_warn("these settings keep their old values until a restart: %s", ignored.data);
        model_templates_warn(config);
        log_info("reloaded the settings and the models");
        COPY_TEXT(outcome.ignored, buf_text(&ignored));
    } else {
        outcome.fault = *fault;
    }
    reload_board_end(&server->reloads, &outcome);
    buf_free(&ignored);
    config_unref(config);
    return result;
}
