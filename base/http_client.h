/* JSON requests to a roomd, from roomctl or from another roomd. */
#ifndef BASE_HTTP_CLIENT_H
#define BASE_HTTP_CLIENT_H

#include <stdatomic.h>

#include "base/json.h"

#define CLIENT_DEFAULT_URL "http://127.0.0.1:8151"

struct http_client_settings {
    const char *url;
    const char *api_key_file; /* or NULL */
    const char *key_variable; /* of the environment, for want of a file; or NULL */
    const char *key_advice;   /* a literal: how the user gives a key */
};

struct http_client;

/* Checks the settings and connects to nothing. */
struct http_client *http_client_open(const struct http_client_settings *settings,
                                     struct fault *fault);
void http_client_close(struct http_client *client);
/* From now on a call gives up within a second of *flag turning true. NULL undoes it. */
void http_client_cancel_on(struct http_client *client, const atomic_bool *flag);

struct http_reply {
    long status;        /* 0 if no answer came */
    cJSON *body;        /* NULL unless it is JSON. The caller deletes it */
    struct fault fault; /* what went wrong, unless the status is 2xx */
};

/* Whether the daemon had no room for the request, in memory or in its queue. */
bool http_reply_is_refusal(const struct http_reply *answer);
/* Whether there is no daemon, or only one that is stopping. */
bool http_reply_is_outage(const struct http_reply *answer);

/* One request on a connection of its own, so no descriptor outlives it. Takes over `body`, which
 * may be NULL. True for a 2xx status. A timeout of 0 is none. Any thread may call it. */
bool http_client_call(const struct http_client *client, const char *method, const char *path,
                      cJSON *body, int64_t timeout_ms, struct http_reply *out);

struct http_sink {
    /* Returns false to give up. */
    bool (*take)(void *owner, const char *data, size_t size_bytes);
    void *owner;
};

/* The same for a POST without a timeout. The body of a 2xx answer goes to `sink` as it arrives. */
bool http_client_stream(const struct http_client *client, const char *path, cJSON *body,
                        const struct http_sink *sink, struct http_reply *out);

#endif
