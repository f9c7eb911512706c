/* Who may ask: API keys, and without them, only callers that are not some other site's web page. */
#ifndef SERVER_HTTP_ACCESS_H
#define SERVER_HTTP_ACCESS_H

#include "config/config.h"
#include "server/http/problem.h"
#include "server/records/record.h"

struct access;

/* Reads the key file, if there is one. Borrows `config`. */
struct access *access_create(const struct config *config, struct fault *fault);
/* Accepts NULL. */
void access_free(struct access *access);

/* A request's headers; NULL where it has none. */
struct credentials {
    const char *authorization, *api_key, *host, *origin, *fetch_site;
};

struct caller access_identify(const struct access *access, const struct credentials *credentials);
/* Returns 0, or fills `problem` with a 401 or 403. */
int access_check(const struct access *access, const struct credentials *credentials,
                 struct problem *problem);

/* Whether cors_origins lets pages from `origin` read answers. */
bool access_shares_with(const struct access *access, const char *origin);

#endif
