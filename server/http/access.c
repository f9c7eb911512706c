#include "server/http/access.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

enum {
    KEY_MAX_BYTES = 512,
    KEYS_MAX = 1024,
    KEY_FILE_MAX_BYTES = 1 << 20,
};

/* Padded with zeros, so that comparing takes the same time whatever the keys' lengths. */
struct key {
    unsigned char bytes[KEY_MAX_BYTES];
};

struct access {
    const struct config *config;
    struct buf keys; /* of struct key */
};

/* Its length without the spaces at its end. */
static size_t trimmed_bytes(const char *text)
{
    size_t size_bytes = strlen(text);
    while (size_bytes > 0 && isspace((unsigned char)text[size_bytes - 1]))
        size_bytes--;
    return size_bytes;
}

static int add_key(struct access *access, const char *line, int line_number, struct fault *fault)
{
    line += strspn(line, " \t");
    size_t size_bytes = trimmed_bytes(line);
    if (size_bytes == 0 || line[0] == '#')
        return 0;
    const char *path = access->config->api_key_file;
    if (size_bytes > KEY_MAX_BYTES || access->keys.size_bytes == KEYS_MAX * sizeof(struct key))
        return fault_set(fault, FAULT_INVALID,
                         "%s:%d: api_key_file holds at most %d keys of %d bytes each", path,
                         line_number, KEYS_MAX, KEY_MAX_BYTES);
    for (size_t i = 0; i < size_bytes; i++) {
        if (!isgraph((unsigned char)line[i]))
            return fault_set(fault, FAULT_INVALID,
                             "%s:%d: a key is printable ASCII without spaces, one to a line", path,
                             line_number);
    }
    struct key key = {0};
    memcpy(key.bytes, line, size_bytes);
    buf_add(&access->keys, &key, sizeof key);
    return access->keys.failed ? fault_no_memory(fault) : 0;
}

static int parse_keys(struct access *access, struct buf *file, struct fault *fault)
{
    const char *path = access->config->api_key_file;
    if (strlen(buf_text(file)) != file->size_bytes)
        return fault_set(fault, FAULT_INVALID, "api_key_file %s is not UTF-8 text", path);
    char *rest = file->data;
    if (rest && strncmp(rest, "\xEF\xBB\xBF", 3) == 0)
        rest += 3;
    for (int line_number = 1; rest; line_number++) {
        if (add_key(access, strsep(&rest, "\n"), line_number, fault) < 0)
            return -1;
    }
    if (access->keys.size_bytes == 0)
        return fault_set(fault, FAULT_INVALID, "api_key_file %s holds no key", path);
    return 0;
}

static int read_keys(struct access *access, struct fault *fault)
{
    const char *path = access->config->api_key_file;
    struct buf file = {0};
    int result = file_read(path, KEY_FILE_MAX_BYTES, &file);
    if (result < 0)
        fault_set(fault, FAULT_INVALID, "cannot read api_key_file %s: %s", path, strerror(-result));
    else
        result = parse_keys(access, &file, fault);
    buf_free(&file);
    return result;
}

struct access *access_create(const struct config *config, struct fault *fault)
{
    struct access *access = calloc(1, sizeof *access);
    if (!access) {
        fault_no_memory(fault);
        return NULL;
    }
    access->config = config;
    if (config->api_key_file[0] && read_keys(access, fault) < 0) {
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

static bool is_key(const struct access *access, const char *offered)
{
    struct key padded = {0};
    size_t size_bytes = offered ? trimmed_bytes(offered) : 0;
    if (size_bytes == 0 || size_bytes > KEY_MAX_BYTES)
        return false;
    memcpy(padded.bytes, offered, size_bytes);
    const struct key *keys = (const struct key *)access->keys.data;
    bool found = false;
    for (size_t k = 0; k < access->keys.size_bytes / sizeof *keys; k++) {
        volatile unsigned char difference = 0; /* volatile: the loop may not stop early */
        for (size_t i = 0; i < KEY_MAX_BYTES; i++)
            difference |= keys[k].bytes[i] ^ padded.bytes[i];
        found |= difference == 0;
    }
    return found;
}

static const char *after_prefix(const char *text, const char *prefix)
{
    return text && strncasecmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static int check_key(const struct access *access, const struct credentials *credentials,
                     struct problem *problem)
{
    const char *bearer = after_prefix(credentials->authorization, "Bearer ");
    if (bearer)
        bearer += strspn(bearer, " ");
    if (is_key(access, bearer) || is_key(access, credentials->api_key))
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
    else
        return 0;
    problem->type = "permission_error";
    return -1;
}
