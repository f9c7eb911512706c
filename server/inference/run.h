/* One inference request from its body to its last byte: ticket, job, events, answer. */
#ifndef SERVER_INFERENCE_RUN_H
#define SERVER_INFERENCE_RUN_H

#include "server/http/exchange.h"

/* Runs a built-in model. The route's detail is a struct dialect. */
void run_inference(struct exchange *exchange);

#endif
