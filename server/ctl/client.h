/* roomctl's requests to the daemon. */
#ifndef SERVER_CTL_CLIENT_H
#define SERVER_CTL_CLIENT_H

#include "base/json.h"

#define CLIENT_DEFAULT_URL "http://127.0.0.1:8151"

/* From the flags. NULL leaves it to the environment. */
struct client_settings {
    const char *url;
    const char *api_key_file;
};

struct client;

/* Checks the settings and connects to nothing. Call it before threads start. */
struct client *client_open(const struct client_settings *settings, struct fault *fault);
void client_close(struct client *client);

struct answer {
    long status;        /* 0 if no answer came */
    cJSON *body;        /* NULL unless it is JSON. The caller deletes it */
    struct fault fault; /* what went wrong, unless the status is 2xx */
};

/* One request on a connection of its own, so no descriptor outlives it. Takes over `body`, which
 * may be NULL. True for a 2xx status. Any thread may call it. */
bool client_call(const struct client *client, const char *method, const char *path, cJSON *body,
                 int64_t timeout_ms, struct answer *out);

#endif
