/* A request as its own thread sees it. */
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "admission/internal.h"
#include "base/text.h"

enum {
    LEASE_ID_DIGITS = 24
};

static _Atomic uint64_t *planned_key(struct admission *admission, const struct model_spec *spec)
{
    return &admission->planned_keys[spec->key % PLANNED_KEYS_MAX];
}

static struct ticket *create(struct admission *admission, const struct admission_request *ask)
{
    struct ticket *ticket = calloc(1, sizeof *ticket);
    int fd = ticket ? eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) : -1;
    if (fd < 0) {
        free(ticket);
        return NULL;
    }
    ticket->admission = admission;
    ticket->fd = fd;
    ticket->queued = request_takes_memory(ask->kind);
    ticket->request.ask = *ask;
    if (ask->kind == REQUEST_LEASE_CREATE)
        text_random_hex(ticket->request.ask.lease.id, LEASE_ID_DIGITS + 1);
    if (ask->spec)
        model_spec_ref(ask->spec);
    if (ask->spec && *planned_key(admission, ask->spec) != ask->spec->key)
        store_read_plan(&admission->store, ask->spec, &ticket->request.stored_plan);
    return ticket;
}

struct ticket *ticket_open(struct admission *admission, const struct admission_request *request,
                           struct fault *fault)
{
    int places = request_takes_memory(request->kind);
    int32_t max_queue = admission->max_queue;
    bool full = atomic_fetch_add(&admission->queued, places) >= max_queue && places;
    struct ticket *ticket = full ? NULL : create(admission, request);
    if (ticket) {
        mailbox_send(&admission->mailbox, (struct message){MESSAGE_SUBMIT, .subject = ticket});
        return ticket;
    }
    admission->queued -= places;
    if (full)
        fault_set(fault, FAULT_QUEUE_FULL,
                  "%d requests are waiting or being answered, which is max_queue", max_queue);
    else
        fault_no_memory(fault);
    return NULL;
}

void ticket_publish(struct core *core, struct request *request)
{
    struct ticket *ticket = (struct ticket *)request;
    struct admission *admission = ticket->admission;
    if (request->model && request->model->plan.dry_run.step_count > 0)
        *planned_key(admission, request->ask.spec) = request->ask.spec->key;
    if (request->state == TICKET_GRANTED) {
        ticket->engine = request->holder->engine;
        ticket->model = request->holder->run.loaded;
    }
    if (request->state == TICKET_DONE)
        ticket->snapshot =
            report_take_snapshot(core, counter_thread_gpu(admission->counters), request);
    if (request->state == TICKET_DONE && !ticket->snapshot) {
        fault_no_memory(&request->fault);
        request->state = TICKET_FAILED;
    }
    ticket->state = request->state;
    eventfd_write(ticket->fd, 1);
}

void ticket_publish_loads(struct core *core)
{
    struct request *request;
    TAILQ_FOREACH (request, &core->requests, link) {
        if (!request->model || request->granted || request == request->model->restart)
            continue;
        struct ticket *ticket = (struct ticket *)request;
        bool loading = request->holder != NULL;
        if (atomic_exchange(&ticket->loading, loading) != loading)
            eventfd_write(ticket->fd, 1);
    }
}

bool ticket_is_loading(const struct ticket *ticket)
{
    return ticket->loading;
}

int ticket_fd(const struct ticket *ticket)
{
    return ticket->fd;
}

enum ticket_state ticket_state(struct ticket *ticket)
{
    eventfd_t count;
    eventfd_read(ticket->fd, &count);
    return ticket->state;
}

struct engine *ticket_engine(const struct ticket *ticket)
{
    return ticket->engine;
}

const struct engine_model *ticket_model(const struct ticket *ticket)
{
    return ticket->model;
}

const struct admission_snapshot *ticket_snapshot(struct ticket *ticket)
{
    struct catalog *catalog = ticket->request.ask.catalog;
    return !catalog || report_add_catalog(ticket->snapshot, catalog) ? ticket->snapshot : NULL;
}

bool ticket_add_slot_waits(struct ticket *ticket, const struct waiting_status *waits, size_t count)
{
    return report_add_waiting(ticket->snapshot, waits, count);
}

cJSON *ticket_take_answer(struct ticket *ticket)
{
    if (ticket->request.stores)
        writer_flush(ticket->admission->store.writer);
    const struct admission_snapshot *snapshot = ticket_snapshot(ticket);
    return snapshot ? report_answer(&ticket->request, snapshot) : NULL;
}

struct ticket_failure ticket_failure(const struct ticket *ticket, cJSON *error)
{
    const struct request *request = &ticket->request;
    bool no_room = request->fault.kind == FAULT_NO_ROOM;
    if (no_room && request->peer_figures)
        report_peer_refusal(error, request->peer_figures);
    else if (no_room)
        report_refusal(error, &request->forecast);
    if (no_room && *request->bound_host)
        json_add_text(error, "bound_host", request->bound_host);
    return (struct ticket_failure){.fault = &request->fault,
                                   .retry_after_s = request->retry_after_s,
                                   .final = no_room && !request->forecast.verdict.retryable};
}

void ticket_close(struct ticket *ticket)
{
    if (!ticket)
        return;
    ticket->admission->queued -= ticket->queued;
    mailbox_send(&ticket->admission->mailbox,
                 (struct message){MESSAGE_WITHDRAW, .subject = ticket});
}

void ticket_free(struct ticket *ticket)
{
    if (ticket->request.ask.spec)
        model_spec_unref(ticket->request.ask.spec);
    report_free_snapshot(ticket->snapshot);
    close(ticket->fd);
    free(ticket);
}
