/* Leases that come with an RPC server. The two begin together, and the lease stays charged until
 * the process is gone and its memory is back. */
#include "admission/core/internal.h"

int lending_check(const struct core *core, struct fault *fault)
{
    size_t count = 0;
    for (size_t i = 0; i < core->holder_count; i++)
        count += core->holders[i]->kind == HOLDER_LENDER && !holder_has_exited(core->holders[i]);
    if (!*core->config->lend_address)
        return fault_invalid(fault, "rpc", "this host lends no memory: lend_address is not set");
    if (count >= LENDERS_MAX)
        return fault_set(fault, FAULT_QUEUE_FULL, "%d RPC servers are running, which is the most",
                         LENDERS_MAX);
    return 0;
}

int lending_start(struct core *core, struct holder *holder, struct fault *fault)
{
    struct lent_server *server = &holder->lease.server;
    server->state = RUN_READY;
    COPY_TEXT(server->address, core->config->lend_address);
    server->options = (struct engine_options){.backend = core->device.backend,
                                              .pci = core->device.pci,
                                              .threads = core->config->defaults.threads,
                                              .lend_address = server->address};
    holder->engine = engine_start(&(struct engine_launch){
        .name = holder->lease.name,
        .options = &server->options,
        .load_context = 1,
        .load_timeout_ms = core->config->load_timeout_ms,
        .decode_timeout_ms = core->config->decode_timeout_ms,
        .stop_timeout_ms = core->config->release_timeout_ms,
        .report = core->hooks.engine_report,
        .owner = holder,
    });
    if (!holder->engine)
        return fault_no_memory(fault);
    holder->lease.expires_ms = CLOCK_NEVER; /* its ttl runs from when the server listens */
    return 0;
}

void lending_stop(struct core *core, struct holder *holder)
{
    if (!holder_is_lending(holder))
        return;
    holder->lease.server.state = RUN_STOPPING;
    holder->lease.server.deadline_ms =
        core->now_ms + core->config->release_timeout_ms + KILL_GRACE_MS;
    holder->lease.expires_ms = CLOCK_NEVER;
    engine_stop(holder->engine, ENGINE_STOP_MODE_DROP);
}

bool lending_is_running(const struct holder *holder)
{
    return holder_is_lending(holder) || holder_has_server_in(holder, RUN_STOPPING);
}

/* Answers those that wait for the server to listen or to be gone. */
static void answer_all(struct core *core, const struct holder *holder, const struct fault *fault)
{
    for (struct request *request = TAILQ_FIRST(&core->requests), *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        if (request->holder != holder)
            continue;
        if (request->ask.kind == REQUEST_LEASE_RELEASE) {
            request->holder = NULL;
            request_finish(core, request);
        } else if (fault) {
            request->fault = *fault;
            request_fail(core, request);
        } else {
            request_finish(core, request);
        }
    }
}

static void give_up(struct core *core, struct holder *holder, const char *why)
{
    struct fault fault;
    fault_set(&fault, FAULT_ENGINE, "lease '%s' is ended: %s", holder->lease.name, why);
    note(core, EVENT_FAILED, holder->lease.name, "%s", fault.message);
    answer_all(core, holder, &fault);
    lending_stop(core, holder);
}

void lending_report(struct core *core, struct holder *holder, const struct engine_report *report)
{
    struct lent_server *server = &holder->lease.server;
    if (report->kind == ENGINE_EXITED) {
        struct fault fault;
        fault_set(&fault, FAULT_ENGINE, "the RPC server has ended");
        answer_all(core, holder, &fault);
        engine_free(holder->engine);
        holder->engine = NULL;
        holder->lease.expires_ms = CLOCK_NEVER;
        server->state = RUN_RELEASING;
        server->deadline_ms = core->now_ms + core->config->release_timeout_ms;
    } else if (report->kind == ENGINE_FAILED && holder_is_lending(holder)) {
        give_up(core, holder, report->failure->fault.message);
    } else if (report->kind == ENGINE_READY && holder_is_lending(holder)) {
        (void)snprintf(server->endpoint, sizeof server->endpoint, "%s:%u", server->address,
                       (uint16_t)report->model->rpc_port);
        holder->lease.expires_ms = core->now_ms + holder->lease.ttl_ms;
        answer_all(core, holder, NULL);
    }
}

static void end_if_outgrown(struct core *core, struct holder *holder)
{
    const struct pools *seen = &holder->observed;
    int64_t held_bytes = seen->gtt_bytes + seen->vram_bytes + seen->host_bytes;
    if (held_bytes <= need_total_bytes(holder->need))
        return;
    char why[128];
    (void)snprintf(why, sizeof why, "its RPC server outgrew it, with %s of %s",
                   size_format(held_bytes).text, size_format(need_total_bytes(holder->need)).text);
    give_up(core, holder, why);
}

void lending_review(struct core *core)
{
    for (size_t i = core->holder_count; i-- > 0;) {
        struct holder *holder = core->holders[i];
        if (holder->kind != HOLDER_LENDER)
            continue;
        struct lent_server *server = &holder->lease.server;
        bool overdue = core->now_ms >= server->deadline_ms;
        if (server->state == RUN_READY)
            end_if_outgrown(core, holder);
        else if (server->state == RUN_STOPPING && overdue)
            server->state = RUN_STUCK;
        else if (server->state == RUN_RELEASING && (overdue || ledger_is_back(core, holder)))
            ledger_remove(core, holder);
    }
}
