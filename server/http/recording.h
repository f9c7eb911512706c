/* The part of a request's record that HTTP alone knows, so that every route has one. */
#ifndef SERVER_HTTP_RECORDING_H
#define SERVER_HTTP_RECORDING_H

#include "server/http/exchange.h"

/* Once its route and its caller are known. */
void recording_begin(struct exchange *exchange, const char *method);
/* `problem` is classified. */
void recording_note_problem(const struct exchange *exchange, const struct problem *problem);

enum delivery {
    DELIVERY_WHOLE,
    DELIVERY_CUT,     /* the connection ended first */
    DELIVERY_STOPPED, /* the daemon did */
};

/* Logs the record and gives it up. */
void recording_end(struct exchange *exchange, enum delivery delivery);

#endif
