/* The API's routes, and what their handlers share. */
#ifndef SERVER_API_MANAGE_MANAGE_H
#define SERVER_API_MANAGE_MANAGE_H

#include "server/http/exchange.h"

extern const struct route API_ROUTES[];

/* Runs a model. The route's detail is a struct dialect. */
void handle_inference(struct exchange *exchange);

void handle_model_list(struct exchange *exchange);
void handle_model(struct exchange *exchange);

void handle_health(struct exchange *exchange);
void handle_budget(struct exchange *exchange);
void handle_history(struct exchange *exchange);
void handle_metrics(struct exchange *exchange);
void handle_events(struct exchange *exchange);
void handle_plan(struct exchange *exchange);
void handle_load(struct exchange *exchange);
void handle_unload(struct exchange *exchange);

void handle_lease_list(struct exchange *exchange);
void handle_lease_create(struct exchange *exchange);
void handle_lease_get(struct exchange *exchange);
void handle_lease_update(struct exchange *exchange);
void handle_lease_release(struct exchange *exchange);

/* The model of that id or alias, or NULL. The caller owns a reference. */
struct model_spec *find_model(const struct exchange *exchange, const char *name,
                              struct fault *fault);

#endif
