#include "server/http/access.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/api_keys.h"

struct access {
    const struct config *config;
    struct buf keys; /* of struct key */
};

struct access *access_create(const struct config *config, struct fault *fault)
{
    struct access *access = calloc(1, sizeof *access);
    if (!access) {
        fault_no_memory(fault);
        return NULL;
    }
    access->config = config;
    if (config->api_key_file[0] && api_keys_read(config->api_key_file, &access->keys, fault) < 0) {
        access_free(access);
        return NULL;
    }
    return access;
}

void access_free(struct access *access)
{
    if (access)
        buf_free(&access->keys);
    free(access);
}

/* Its place among the keys, from 1, or 0. */
static int find_key(const struct access *access, const char *offered)
{
    struct key padded;
    if (!offered || !key_set(&padded, offered))
        return 0;
    const struct key *keys = (const struct key *)access->keys.data;
    int found = 0;
    for (size_t k = 0; k < access->keys.size_bytes / sizeof *keys; k++) {
        volatile unsigned char difference = 0; /* volatile: the loop may not stop early */
        for (size_t i = 0; i < KEY_MAX_BYTES; i++)
            difference |= (unsigned char)(keys[k].text[i] ^ padded.text[i]);
        found = difference == 0 ? (int)k + 1 : found;
    }
    return found;
}

static const char *after_prefix(const char *text, const char *prefix)
{
    return text && strncasecmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static const char *bearer_of(const struct credentials *credentials)
{
    const char *bearer = after_prefix(credentials->authorization, "Bearer ");
    return bearer ? bearer + strspn(bearer, " ") : NULL;
}

struct caller access_identify(const struct access *access, const struct credentials *credentials)
{
    int number = find_key(access, bearer_of(credentials));
    if (!number)
        number = find_key(access, credentials->api_key);
    if (!number)
        return (struct caller){.unknown = access->keys.size_bytes > 0};
    const struct key *key = (const struct key *)access->keys.data + number - 1;
    return (struct caller){.has_company = access->keys.size_bytes > sizeof *key,
                           .key_number = number,
                           .key_hash = XXH3_64bits(key->text, sizeof key->text)};
}

static int check_key(const struct access *access, const struct credentials *credentials,
                     struct problem *problem)
{
    const char *bearer = bearer_of(credentials);
    if (!access_identify(access, credentials).unknown)
        return 0;
    problem->type = "authentication_error";
    return problem_refuse(problem, 401, "invalid_api_key", "%s",
                          bearer || credentials->api_key
                              ? "the API key is not valid"
                              : "an API key is required: send 'Authorization: Bearer KEY' or "
                                "'x-api-key: KEY'");
}

static bool is_listed(const struct text_list *list, const char *text)
{
    for (char **item = list->items; *item; item++) {
        if (strcmp(*item, "*") == 0 || strcasecmp(*item, text) == 0)
            return true;
    }
    return false;
}

/* DNS rebinding needs a name that someone else controls, which an address or localhost is not. */
static bool is_own_host(const struct access *access, const char *host)
{
    bool bracketed = host[0] == '[';
    char name[NI_MAXHOST];
    COPY_TEXT(name, host + bracketed);
    name[strcspn(name, bracketed ? "]" : ":")] = '\0';
    struct in6_addr address;
    return inet_pton(bracketed ? AF_INET6 : AF_INET, name, &address) == 1 ||
           strcasecmp(name, "localhost") == 0 || is_listed(&access->config->allowed_hosts, name);
}

static bool is_same_origin(const struct credentials *credentials)
{
    const char *authority = after_prefix(credentials->origin, "http://");
    if (!authority)
        authority = after_prefix(credentials->origin, "https://");
    return authority && credentials->host && strcasecmp(authority, credentials->host) == 0;
}

/* An image, a script or a link sends no Origin, but the browser still says whose page it is on. */
static bool is_other_site(const char *fetch_site)
{
    return fetch_site && strcasecmp(fetch_site, "same-origin") != 0 &&
           strcasecmp(fetch_site, "none") != 0;
}

bool access_shares_with(const struct access *access, const char *origin)
{
    return origin && origin[0] && is_listed(&access->config->cors_origins, origin);
}

int access_check(const struct access *access, const struct credentials *credentials,
                 struct problem *problem)
{
    if (access->keys.size_bytes > 0)
        return check_key(access, credentials, problem);
    if (credentials->host && !is_own_host(access, credentials->host))
        problem_refuse(problem, 403, "host_not_allowed",
                       "requests for the host '%.255s' are refused: add it to allowed_hosts, or "
                       "set api_key_file",
                       credentials->host);
    else if (credentials->origin && !is_same_origin(credentials) &&
             !access_shares_with(access, credentials->origin))
        problem_refuse(problem, 403, "origin_not_allowed",
                       "requests from pages at '%.255s' are refused: add it to cors_origins",
                       credentials->origin);
    else if (!credentials->origin && is_other_site(credentials->fetch_site) &&
             !access_shares_with(access, "*"))
        problem_refuse(problem, 403, "origin_not_allowed",
                       "links and embedded requests from other sites are refused: enter the "
                       "address yourself, or fetch it from a page in cors_origins");
    else
        return 0;
    problem->type = "permission_error";
    return -1;
}
