/* Reading the settings, the keys and the model folders again, while the daemon serves. A disk can
 * hang, so a thread of its own reads, and the main thread, which drives it, applies the result. */
#ifndef SERVER_RELOAD_H
#define SERVER_RELOAD_H

#include "server/http/listener.h"
#include "server/inference/live_config.h"
#include "server/preload.h"

/* What the daemon started with, which no reload changes. */
struct origin {
    int argc;
    char **argv;
    struct engine_device device;
    bool untried; /* the device: see retrial.h */
    struct listeners listeners;
};

/* Each includes those before it. */
enum reload_scope {
    RELOAD_NOTHING,
    RELOAD_MODELS,   /* tells admission which there are, and which names share an engine */
    RELOAD_PRELOADS, /* begins to preload anew */
    RELOAD_SETTINGS, /* all or nothing: a failure leaves the server as it was */
};

/* Zero-initialise it. */
struct reload {
    enum reload_scope wanted;
    enum reload_scope owed; /* of a reading that gave way to new settings, should those fail */
    struct reload_reading *reading; /* NULL unless one is under way */
    struct preload preload;
};

void reload_ask(struct reload *reload, enum reload_scope scope);
void reload_advance(struct reload *reload, struct server *server, const struct origin *origin);
/* Waits for a moment at most, and leaves a reading that the disk holds up behind. */
void reload_stop(struct reload *reload);

#endif
