#include "server/proxy/headers.h"

#include <argz.h>
#include <string.h>
#include <strings.h>

int headers_target(const struct exchange *exchange, struct buf *out, struct fault *fault)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                  "0123456789/-_.:";
    const char *path = exchange->path;
    if (path[strspn(path, allowed)] || strstr(path, "/."))
        return fault_set(fault, FAULT_INVALID,
                         "the path '%.200s' is not passed on: it may hold only letters, digits and "
                         "/-_.: and no part of it may start with a dot",
                         path);
    buf_puts(out, path);
    exchange_list_query(exchange, out);
    return out->failed ? fault_no_memory(fault) : 0;
}

static const char *next_header(const struct buf *headers, const char *header)
{
    return argz_next(headers->data, headers->size_bytes, header);
}

const char *headers_find(const struct buf *headers, const char *name)
{
    size_t name_bytes = strlen(name);
    for (const char *header = NULL; (header = next_header(headers, header));)
        if (strncasecmp(header, name, name_bytes) == 0 && header[name_bytes] == ':')
            return header + name_bytes + 1 + strspn(header + name_bytes + 1, " \t");
    return "";
}

/* Whether the header's name is in a comma-separated list, where a name may end with a star. */
static bool is_listed(const char *header, const char *list)
{
    while (*(list += strspn(list, ", \t"))) {
        size_t name_bytes = strcspn(list, ", \t*");
        bool is_start = list[name_bytes] == '*';
        if (strncasecmp(header, list, name_bytes) == 0 && (is_start || header[name_bytes] == ':'))
            return true;
        list += name_bytes + is_start;
    }
    return false;
}

void headers_filter(const struct buf *headers, struct buf *out)
{
    static const char withheld[] =
        "Connection, Keep-Alive, Proxy-*, TE, Trailer, Transfer-Encoding, Upgrade, "
        "Host, Content-Length, Expect, Accept-Encoding, Date, "
        "Authorization, x-api-key, api-key, Cookie, Set-Cookie, Origin, Access-Control-*, "
        "Cache-Control, X-Accel-Buffering, X-Content-Type-Options";
    const char *of_this_hop = headers_find(headers, "Connection");
    out->failed |= headers->failed;
    for (const char *header = NULL; (header = next_header(headers, header));)
        if (!is_listed(header, withheld) && !is_listed(header, of_this_hop) &&
            !strpbrk(header, "\r\n"))
            buf_add(out, header, strlen(header) + 1);
}
