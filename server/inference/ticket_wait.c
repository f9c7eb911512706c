#include "server/inference/ticket_wait.h"

#include "base/clock.h"

void explain_ticket(const struct ticket *ticket, struct problem *problem)
{
    problem->figures = cJSON_CreateObject();
    struct ticket_failure failure = ticket_failure(ticket, problem->figures);
    problem->fault = *failure.fault;
    problem->retry_after_s = failure.retry_after_s;
    problem->final = failure.final;
}

enum ticket_state follow_ticket(const struct exchange *exchange, struct ticket *ticket)
{
    enum ticket_state state = ticket_state(ticket);
    struct record *record = exchange->record;
    if (state < TICKET_GRANTED)
        record_enter(record, ticket_is_loading(ticket) ? PHASE_LOAD : PHASE_ROOM);
    else if (record->phase == PHASE_ROOM || record->phase == PHASE_LOAD)
        record_enter(record, PHASE_PREPARING);
    return state;
}

enum ticket_state await_ticket(struct exchange *exchange, struct ticket *ticket)
{
    struct pollfd change = {.fd = ticket_fd(ticket), .events = POLLIN};
    enum ticket_state state = follow_ticket(exchange, ticket);
    while (state != TICKET_DONE && state != TICKET_FAILED &&
           exchange_wait(exchange, &change, 1, CLOCK_NEVER))
        state = follow_ticket(exchange, ticket);
    return state;
}

static void send_answer(struct exchange *exchange, unsigned status, struct ticket *ticket)
{
    exchange_send_json(exchange, status, ticket_take_answer(ticket));
}

void answer_ticket(struct exchange *exchange, const struct admission_request *request,
                   unsigned status)
{
    answer_ticket_with(exchange, request, status, send_answer);
}

struct ticket *finish_ticket(struct exchange *exchange, const struct admission_request *request)
{
    struct problem problem = {0};
    struct ticket *ticket =
        ticket_open(exchange_setup(exchange)->admission, request, &problem.fault);
    enum ticket_state state = ticket ? await_ticket(exchange, ticket) : TICKET_FAILED;
    if (state == TICKET_DONE)
        return ticket;
    if (state == TICKET_FAILED) {
        if (ticket)
            explain_ticket(ticket, &problem);
        if (problem.fault.kind == FAULT_NOT_FOUND && request->lease.id[0])
            problem.code = "lease_not_found";
        exchange_fail(exchange, &problem);
    }
    ticket_close(ticket);
    return NULL;
}

void answer_ticket_with(struct exchange *exchange, const struct admission_request *request,
                        unsigned status, void (*send)(struct exchange *, unsigned, struct ticket *))
{
    struct ticket *ticket = finish_ticket(exchange, request);
    if (ticket)
        send(exchange, status, ticket);
    ticket_close(ticket);
}
