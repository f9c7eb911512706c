/* The routes that show the box, and manage its models and leases. */
#ifndef SERVER_API_MANAGE_MANAGE_H
#define SERVER_API_MANAGE_MANAGE_H

#include "server/inference/ticket_wait.h"

void handle_health(struct exchange *exchange);
void handle_budget(struct exchange *exchange);
void handle_history(struct exchange *exchange);
void handle_metrics(struct exchange *exchange);
void handle_events(struct exchange *exchange);
void handle_requests(struct exchange *exchange);
void handle_plan(struct exchange *exchange);
void handle_load(struct exchange *exchange);
void handle_unload(struct exchange *exchange);
void handle_model_files(struct exchange *exchange);
void handle_reload(struct exchange *exchange);
/* REQUEST_LOAD or REQUEST_UNLOAD, for any API. Returns as finish_ticket does. `keep_alive_ms` is as
 * in struct admission_request. */
struct ticket *manage_model(struct exchange *exchange, enum request_kind kind, const char *name,
                            int64_t keep_alive_ms);

void handle_lease_list(struct exchange *exchange);
void handle_lease_create(struct exchange *exchange);
void handle_lease_get(struct exchange *exchange);
void handle_lease_update(struct exchange *exchange);
void handle_lease_release(struct exchange *exchange);

/* For the handlers. Leaves *out alone if the parameter is absent. False once it has answered with
 * an error. */
bool read_query_number(struct exchange *exchange, const char *name, int64_t min, int64_t max,
                       int64_t *out);

#endif
