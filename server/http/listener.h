/* The sockets that the `listen` setting names. */
#ifndef SERVER_HTTP_LISTENER_H
#define SERVER_HTTP_LISTENER_H

#include <sys/socket.h>

#include "config/config.h"

enum {
    LISTENERS_MAX = 16
};

struct listener {
    int fd;
    struct sockaddr_storage address;
    socklen_t address_bytes;
    char name[80]; /* "127.0.0.1:8151", with the port that was really bound */
};

struct listeners {
    struct listener items[LISTENERS_MAX];
    size_t count;
    bool inherited; /* from systemd, so they and their queues outlast this process */
};

/* Binds nothing. FAULT_INVALID for too many addresses. */
int listeners_check(const struct config *config, struct fault *fault);

/* Opens all of them or none; sockets passed by systemd replace the setting. FAULT_SYSTEM if one
 * cannot be bound. */
int listeners_open(const struct config *config, struct listeners *out, struct fault *fault);

/* FAULT_INVALID if `config` would let other machines reach one of them without a key. */
int listeners_check_exposure(const struct listeners *listeners, const struct config *config,
                             struct fault *fault);

/* Other descriptors for the same sockets. */
int listeners_copy(const struct listeners *listeners, struct listeners *out, struct fault *fault);

/* Closes those whose `fd` is not -1. */
void listeners_close(struct listeners *listeners);

#endif
