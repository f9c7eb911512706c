/* Reading the settings, the keys and the model folders again, while the daemon serves. */
#ifndef SERVER_RELOAD_H
#define SERVER_RELOAD_H

#include "server/http/listener.h"
#include "server/inference/live_config.h"

/* What the daemon started with, which no reload changes. */
struct origin {
    int argc;
    char **argv;
    struct engine_device device;
    bool untried; /* the device: see retrial.h */
    struct listeners listeners;
};

/* On the main thread. All or nothing: a failure leaves the server as it was. */
int reload_settings(struct server *server, const struct origin *origin, struct fault *fault);

#endif
