#include "server/http/route.h"

#include <string.h>

#include "base/util.h"

/* Where `path` matches, the length of its id, or 0 if the pattern has none. Otherwise -1. */
static int match_path(const char *pattern, const char *path)
{
    const char *star = strchr(pattern, '*');
    if (!star)
        return strcmp(pattern, path) == 0 ? 0 : -1;
    size_t head_bytes = (size_t)(star - pattern);
    size_t tail_bytes = strlen(star + 1);
    size_t path_bytes = strlen(path);
    if (path_bytes <= head_bytes + tail_bytes || strncmp(path, pattern, head_bytes) != 0 ||
        strcmp(path + path_bytes - tail_bytes, star + 1) != 0)
        return -1;
    return (int)(path_bytes - head_bytes - tail_bytes);
}

/* A path that no route has is refused in the words of the first route in the same top folder. */
static problem_envelope *envelope_near(const struct route *table, const char *path)
{
    size_t folder_bytes = *path ? strcspn(path + 1, "/") + 2 : 1;
    while (table->method && strncmp(table->pattern, path, folder_bytes) != 0)
        table++;
    return table->envelope ? table->envelope : problem_plain_envelope;
}

void route_find(const struct route *table, const char *method, const char *path,
                struct route_match *out)
{
    *out = (struct route_match){.envelope = envelope_near(table, path)};
    if (strcmp(method, "HEAD") == 0)
        method = "GET";
    for (const struct route *route = table; route->method; route++) {
        int id_bytes = match_path(route->pattern, path);
        bool is_for_it = strcmp(route->method, method) == 0 || strcmp(method, "OPTIONS") == 0;
        if (id_bytes < 0 || (route->fallback && (out->allowed[0] || !is_for_it)))
            continue;
        size_t used_bytes = strlen(out->allowed);
        (void)snprintf(out->allowed + used_bytes, sizeof out->allowed - used_bytes, "%s%s%s",
                       used_bytes ? ", " : "", route->method,
                       strcmp(route->method, "GET") == 0 ? ", HEAD" : "");
        if (route->envelope)
            out->envelope = route->envelope;
        if (out->route || strcmp(route->method, method) != 0)
            continue;
        out->route = route;
        (void)snprintf(out->id, sizeof out->id, "%.*s", id_bytes,
                       path + strcspn(route->pattern, "*"));
    }
}

static bool suggest(const struct route *table, const char *path, char *out, size_t out_bytes)
{
    static const char *const versions[] = {"/v1", ""};
    while (strncmp(path, "//", 2) == 0 || strncmp(path, "/v1/", 4) == 0)
        path = strchr(path + 1, '/');
    size_t path_bytes = strlen(path);
    while (path_bytes > 0 && path[path_bytes - 1] == '/')
        path_bytes--;
    for (size_t i = 0; i < COUNT_OF(versions); i++) {
        (void)snprintf(out, out_bytes, "%s%.*s", versions[i], (int)path_bytes, path);
        for (const struct route *route = table; route->method; route++)
            if (strcmp(route->pattern, out) == 0)
                return true;
    }
    return false;
}

int route_refuse(const struct route *table, const char *method, const char *path,
                 const char *remark, struct problem *problem)
{
    char meant[64];
    bool near = suggest(table, path, meant, sizeof meant);
    return problem_refuse(problem, 404, "route_not_found", "there is no route %.16s %.200s%s%s",
                          method, path, near ? "; check the client's base URL, and use " : remark,
                          near ? meant : "");
}
