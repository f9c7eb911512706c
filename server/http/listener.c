#include "server/http/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#include "systemd/service.h"

/* `text` is HOST:PORT or [HOST]:PORT. */
static struct addrinfo *resolve(const char *text, struct fault *fault)
{
    const char *colon = strrchr(text, ':');
    int brackets = text[0] == '[';
    char host[NI_MAXHOST];
    (void)snprintf(host, sizeof host, "%.*s", colon ? (int)(colon - text) - 2 * brackets : 0,
                   text + brackets);
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                             .ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    int error = colon ? getaddrinfo(host, colon + 1, &hints, &found) : EAI_SERVICE;
    if (error) {
        fault_set(fault, FAULT_INVALID, "listen: cannot use %s: %s", text, gai_strerror(error));
        return NULL;
    }
    return found;
}

int listeners_check(const struct config *config, struct fault *fault)
{
    if (config->listen.count == 0 || config->listen.count > LISTENERS_MAX)
        return fault_set(fault, FAULT_INVALID, "listen: give 1 to %d addresses", LISTENERS_MAX);
    return 0;
}

int listeners_check_exposure(const struct listeners *listeners, const struct config *config,
                             struct fault *fault)
{
    for (size_t i = 0; i < listeners->count; i++)
        if (config_check_exposure(config, listeners->items[i].name, fault) < 0)
            return -1;
    return 0;
}

/* Readies a listening socket, ours or systemd's. */
static int adopt(struct listener *listener, struct fault *fault)
{
    const int on = 1;
    struct sockaddr *bound = (struct sockaddr *)&listener->address;
    listener->address_bytes = sizeof listener->address;
    char host[64];
    char port[8];
    /* Connections inherit TCP_NODELAY. */
    if (setsockopt(listener->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) < 0 ||
        getsockname(listener->fd, bound, &listener->address_bytes) < 0 ||
        getnameinfo(bound, listener->address_bytes, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return fault_set(fault, FAULT_INVALID, "listen: socket %d is not a TCP socket",
                         listener->fd);
    (void)snprintf(listener->name, sizeof listener->name,
                   listener->address.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
    return 0;
}

static int bind_listener(const char *text, struct listeners *out, struct fault *fault)
{
    struct addrinfo *address = resolve(text, fault);
    if (!address)
        return -1;
    const int on = 1;
    int result = 0;
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    out->items[out->count++].fd = fd;
    /* IPV6_V6ONLY lets [::] and 0.0.0.0 share a port. */
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0 ||
        (address->ai_family == AF_INET6 &&
         setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on) < 0) ||
        bind(fd, address->ai_addr, address->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0)
        result = fault_set(fault, FAULT_SYSTEM, "cannot listen on %s: %s", text, strerror(errno));
    freeaddrinfo(address);
    return result;
}

int listeners_open(const struct config *config, struct listeners *out, struct fault *fault)
{
    *out = (struct listeners){0};
    int passed[LISTENERS_MAX];
    int passed_count = service_take_sockets(passed, LISTENERS_MAX, fault);
    int result = passed_count == 0 ? listeners_check(config, fault) : MIN(passed_count, 0);
    out->inherited = passed_count > 0;
    for (int i = 0; i < passed_count; i++)
        out->items[out->count++].fd = passed[i];
    for (size_t i = 0; passed_count == 0 && result == 0 && i < config->listen.count; i++)
        result = bind_listener(config->listen.items[i], out, fault);
    for (size_t i = 0; result == 0 && i < out->count; i++)
        result = adopt(&out->items[i], fault);
    if (result == 0)
        result = listeners_check_exposure(out, config, fault);
    if (result < 0)
        listeners_close(out);
    return result;
}

int listeners_copy(const struct listeners *listeners, struct listeners *out, struct fault *fault)
{
    *out = *listeners;
    for (out->count = 0; out->count < listeners->count; out->count++) {
        int *fd = &out->items[out->count].fd;
        *fd = fcntl(*fd, F_DUPFD_CLOEXEC, 0);
        if (*fd < 0) {
            fault_set(fault, FAULT_SYSTEM, "cannot keep a listening socket: %s", strerror(errno));
            listeners_close(out);
            return -1;
        }
    }
    return 0;
}

void listeners_close(struct listeners *listeners)
{
    for (size_t i = 0; i < listeners->count; i++) {
        if (listeners->items[i].fd >= 0)
            close(listeners->items[i].fd);
    }
    listeners->count = 0;
}
