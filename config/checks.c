#include "config/checks.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <regex.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>
#include <unistr.h>

#include "base/json.h"
#include "base/text.h"
#include "config/config.h"

#define HOST_PATTERN "([a-z0-9_.-]+|\\[[0-9a-f:.]+\\])"

enum {
    DEFAULT_PORT = 8151,
    PEER_MAX_BYTES = 200,
};

static bool matches(const char *pattern, const char *text)
{
    regex_t compiled;
    if (regcomp(&compiled, pattern, REG_EXTENDED | REG_ICASE | REG_NOSUB) != 0)
        return false;
    bool found = regexec(&compiled, text, 0, NULL, 0) == 0;
    regfree(&compiled);
    return found;
}

static int add_lower(struct buf *out, const char *text, size_t size_bytes)
{
    for (size_t i = 0; i < size_bytes; i++)
        buf_putc(out, (char)tolower((unsigned char)text[i]));
    return 0;
}

static int bad_address(const char *text, struct fault *fault)
{
    return fault_set(fault, FAULT_INVALID,
                     "'%.200s' is not an IP address and a port up to 65535: write it like "
                     "127.0.0.1:8151, 0.0.0.0:8151 or [::1]:8151",
                     text);
}

int check_listen(const char *text, struct buf *out, struct fault *fault)
{
    char host[INET6_ADDRSTRLEN] = "localhost";
    long port = DEFAULT_PORT;
    bool is_ipv6 = *text == '[';
    if (matches("^[0-9]+$", text)) {
        port = strtol(text, NULL, 10);
    } else if (matches("^" HOST_PATTERN "(:[0-9]+)?$", text)) {
        const char *start = text + is_ipv6;
        size_t host_bytes = strcspn(start, is_ipv6 ? "]" : ":");
        (void)snprintf(host, sizeof host, "%.*s", (int)host_bytes, start);
        const char *colon = strchr(start + host_bytes, ':');
        port = colon ? strtol(colon + 1, NULL, 10) : port;
    } else {
        return bad_address(text, fault);
    }
    int family = is_ipv6 ? AF_INET6 : AF_INET;
    struct in6_addr address;
    if (port > UINT16_MAX ||
        inet_pton(family, strcasecmp(host, "localhost") == 0 ? "127.0.0.1" : host, &address) != 1)
        return bad_address(text, fault);
    buf_printf(out, is_ipv6 ? "[%s]:%ld" : "%s:%ld", inet_ntop(family, &address, host, sizeof host),
               port);
    return 0;
}

bool listen_is_loopback(const char *address)
{
    return matches("^(127\\.|\\[::1\\]|\\[::ffff:127\\.)", address);
}

int check_origin(const char *text, struct buf *out, struct fault *fault)
{
    if (!matches("^(\\*|null|[a-z][a-z0-9+.-]*://" HOST_PATTERN "(:[0-9]+)?/?)$", text))
        return fault_set(fault, FAULT_INVALID,
                         "'%.200s' is not an origin: write it like http://localhost:3000, with no "
                         "path, or * for all",
                         text);
    /* Browsers send neither a final slash nor the scheme's own port. */
    size_t size_bytes = strlen(text) - matches("/$", text);
    if (matches("^(http://.*:80|https://.*:443)/?$", text))
        size_bytes = (size_t)(strrchr(text, ':') - text);
    return add_lower(out, text, size_bytes);
}

int check_host(const char *text, struct buf *out, struct fault *fault)
{
    if (!matches("^(\\*|" HOST_PATTERN "(:[0-9]+)?)$", text))
        return fault_set(fault, FAULT_INVALID,
                         "'%.200s' is not a host name: write it like box.lan, or * for all", text);
    return add_lower(out, text, *text == '[' ? strcspn(text, "]") + 1 : strcspn(text, ":"));
}

int check_peer(const char *text, struct buf *out, struct fault *fault)
{
    if (strlen(text) > PEER_MAX_BYTES ||
        !matches("^(https?://)?" HOST_PATTERN "(:[0-9]{1,5})?/?$", text))
        return fault_set(fault, FAULT_INVALID,
                         "'%.200s' is not another roomd's address: write it like "
                         "http://10.0.0.2:8151",
                         text);
    buf_puts(out, strstr(text, "://") ? "" : "http://");
    add_lower(out, text, strlen(text) - matches("/$", text));
    if (!matches("^https:|:[0-9]+/?$", text))
        buf_printf(out, ":%d", DEFAULT_PORT);
    return 0;
}

int check_lend_address(const char *text, struct buf *out, struct fault *fault)
{
    struct in_addr address;
    if (inet_pton(AF_INET, text, &address) != 1 || address.s_addr == INADDR_ANY)
        return fault_set(fault, FAULT_INVALID,
                         "'%.200s' is not the IPv4 address of one interface: write it like "
                         "10.0.0.2, with no port",
                         text);
    buf_puts(out, text);
    return 0;
}

int check_pci(const char *text, struct buf *out, struct fault *fault)
{
    if (!matches("^([0-9a-f]{4,5}:)?[0-9a-f]{2}:[0-9a-f]{2}\\.[0-7]$", text))
        return fault_set(fault, FAULT_INVALID,
                         "'%.200s' is not a PCI address: write it like 0000:c5:00.0, as "
                         "'lspci -D' shows it",
                         text);
    if (strchr(text, ':') == strrchr(text, ':'))
        buf_puts(out, "0000:");
    return add_lower(out, text, strlen(text));
}

int check_readable(const char *text, struct buf *out, struct fault *fault)
{
    struct stat status;
    int error = access(text, R_OK) < 0 || stat(text, &status) < 0 ? errno
                : S_ISDIR(status.st_mode)                         ? EISDIR
                                                                  : 0;
    if (error)
        return fault_set(fault, FAULT_INVALID, "cannot read '%s': %s", text, strerror(error));
    buf_puts(out, text);
    return 0;
}

int check_model_name(const char *text, struct buf *out, struct fault *fault)
{
    char flat[MODEL_NAME_MAX_BYTES + 1];
    COPY_TEXT(flat, text);
    text_flatten(flat);
    if (!*text || strcmp(flat, text) != 0)
        return fault_set(fault, FAULT_INVALID,
                         "a model's name is 1 to %d bytes of UTF-8 without control characters",
                         MODEL_NAME_MAX_BYTES);
    buf_puts(out, text);
    return 0;
}

int check_projector(const char *text, struct buf *out, struct fault *fault)
{
    if (!strcasecmp(text, "auto") || !strcasecmp(text, "none"))
        buf_puts(out, strcasecmp(text, "auto") ? "none" : "auto");
    else if (*text == '/')
        buf_puts(out, text);
    else
        return fault_set(fault, FAULT_INVALID, "'%s' is not auto, none or a path ending in .gguf",
                         text);
    return 0;
}

int check_adapter(const char *text, struct buf *out, struct fault *fault)
{
    const char *suffix = NULL;
    for (const char *at = text; (at = strcasestr(at, ".gguf")); at++)
        suffix = at;
    const char *end = suffix ? suffix + strlen(".gguf") : text;
    const char *number = end + strspn(end, ": \t");
    if (!suffix || (*end && !matches("^[: \t]+[-+]?([0-9]{1,2}\\.?[0-9]*|\\.[0-9]+)$", end)))
        return fault_set(fault, FAULT_INVALID,
                         "write a path that ends in .gguf, and perhaps a scale, as in "
                         "style.gguf:0.5");
    buf_printf(out, "%.9g %.*s", *end ? strtod(number, NULL) : 1, (int)(end - text), text);
    return 0;
}

int check_url_path(const char *text, struct buf *out, struct fault *fault)
{
    if (!matches("^/[[:graph:]]*$", text))
        return fault_set(fault, FAULT_INVALID, "'%.200s' is not a URL's path, such as /health",
                         text);
    buf_puts(out, text);
    return 0;
}

int check_variable(const char *text, struct buf *out, struct fault *fault)
{
    /* The text may be a secret, so it is not quoted back. */
    if (!matches("^[a-z_][a-z0-9_]*=", text))
        return fault_set(fault, FAULT_INVALID, "write it as NAME=value, with no space before '='");
    buf_puts(out, text);
    return 0;
}

int check_json_object(const char *text, struct buf *out, struct fault *fault)
{
    cJSON *tree = json_parse(text, strlen(text), fault);
    if (!tree)
        return -1;
    bool is_object = cJSON_IsObject(tree);
    cJSON_Delete(tree);
    if (!is_object)
        return fault_set(fault, FAULT_INVALID,
                         "it must be a JSON object, such as {\"enable_thinking\": false}");
    buf_puts(out, text);
    return 0;
}

int check_prompt_text(const char *text, struct buf *out, struct fault *fault)
{
    if (u8_check((const uint8_t *)text, strlen(text)))
        return fault_set(fault, FAULT_INVALID, "it is not UTF-8");
    static const char escapes[] = "nt\\", meanings[] = "\n\t\\";
    for (; *text; text++) {
        const char *escape = *text == '\\' && text[1] ? strchr(escapes, text[1]) : NULL;
        buf_add(out, escape ? &meanings[escape - escapes] : text, 1);
        text += escape != NULL;
    }
    return 0;
}

int check_stop(const char *text, struct buf *out, struct fault *fault)
{
    if (check_prompt_text(text, out, fault) < 0)
        return -1;
    if (out->size_bytes > MODEL_STOP_MAX_BYTES)
        return fault_set(fault, FAULT_INVALID, "it is longer than %d bytes", MODEL_STOP_MAX_BYTES);
    return 0;
}
