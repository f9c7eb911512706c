/* The routes that ask admission something, or ask it to load and unload. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "server/api/handlers.h"

void explain_ticket(const struct ticket *ticket, struct problem *problem)
{
    problem->figures = cJSON_CreateObject();
    struct ticket_failure failure = ticket_failure(ticket, problem->figures);
    problem->fault = *failure.fault;
    problem->retry_after_s = failure.retry_after_s;
    problem->final = failure.final;
}

/* Returns DONE or FAILED, or another state if the client left first. */
static enum ticket_state await_ticket(struct exchange *exchange, struct ticket *ticket)
{
    struct pollfd change = {.fd = ticket_fd(ticket), .events = POLLIN};
    enum ticket_state state = ticket_state(ticket);
    while (state != TICKET_DONE && state != TICKET_FAILED &&
           exchange_wait(exchange, &change, 1, CLOCK_NEVER))
        state = ticket_state(ticket);
    return state;
}

void relay_ticket(struct exchange *exchange, const struct admission_request *request,
                  unsigned status)
{
    relay_ticket_through(exchange, request, status, exchange_send_json);
}

void relay_ticket_through(struct exchange *exchange, const struct admission_request *request,
                          unsigned status, void (*send)(struct exchange *, unsigned, cJSON *))
{
    struct problem problem = {0};
    struct ticket *ticket = ticket_open(exchange->admission, request, &problem.fault);
    enum ticket_state state = ticket ? await_ticket(exchange, ticket) : TICKET_FAILED;
    if (state == TICKET_DONE) {
        send(exchange, status, ticket_take_answer(ticket));
    } else if (state == TICKET_FAILED) {
        if (ticket)
            explain_ticket(ticket, &problem);
        if (problem.fault.kind == FAULT_NOT_FOUND && request->lease.id[0])
            problem.code = "lease_not_found";
        exchange_fail(exchange, &problem);
    }
    ticket_close(ticket);
}

void handle_health(struct exchange *exchange)
{
    bool serving = false;
    cJSON *health = admission_health(exchange->admission, &serving);
    exchange_send_json(exchange, serving ? 200 : 503, health);
}

void handle_events(struct exchange *exchange)
{
    struct admission_request request = {.kind = REQUEST_EVENTS};
    const char *after = exchange_query(exchange, "after");
    char *end = NULL;
    errno = 0;
    if (after)
        request.after_event = strtoll(after, &end, 10);
    if (after && (errno || end == after || *end || request.after_event < 0)) {
        struct problem problem = {0};
        fault_invalid(&problem.fault, "after", "'after' must be an event's sequence number");
        exchange_fail(exchange, &problem);
        return;
    }
    relay_ticket(exchange, &request, 200);
}

/* A model can outlive its file, and then only admission knows its id. */
static bool is_known_to_admission(struct exchange *exchange, const char *id)
{
    struct fault fault;
    struct admission_request request = {.kind = REQUEST_BUDGET};
    struct ticket *ticket = ticket_open(exchange->admission, &request, &fault);
    bool done = ticket && await_ticket(exchange, ticket) == TICKET_DONE;
    cJSON *budget = done ? ticket_take_answer(ticket) : NULL;
    ticket_close(ticket);
    bool known = !budget; /* in doubt, let the request itself find out */
    const cJSON *models = json_get(budget, "models");
    const cJSON *model = NULL;
    cJSON_ArrayForEach (model, models)
        known |= strcmp(json_get_string(model, "id"), id) == 0;
    cJSON_Delete(budget);
    return known;
}

static void ask_about_model(struct exchange *exchange, enum request_kind kind)
{
    struct problem problem = {0};
    struct admission_request request = {
        .kind = kind, .spec = find_model(exchange, exchange->match.id, &problem.fault)};
    COPY_TEXT(request.model_id, exchange->match.id);
    text_scrub(request.model_id);
    if (request.spec ||
        (kind == REQUEST_UNLOAD && is_known_to_admission(exchange, request.model_id)))
        relay_ticket(exchange, &request, 200);
    else
        exchange_fail(exchange, &problem);
    model_spec_unref(request.spec);
}

void handle_plan(struct exchange *exchange)
{
    ask_about_model(exchange, REQUEST_PLAN);
}

void handle_load(struct exchange *exchange)
{
    ask_about_model(exchange, REQUEST_LOAD);
}

void handle_unload(struct exchange *exchange)
{
    ask_about_model(exchange, REQUEST_UNLOAD);
}
