/* Leases: room that other programs on the box reserve through the same ledger and queue. */
#include <string.h>

#include "admission/core/internal.h"

static struct holder *find(struct core *core, struct request *request)
{
    for (size_t i = 0; i < core->holder_count; i++)
        if ((core->holders[i]->kind == HOLDER_LEASE || holder_is_lending(core->holders[i])) &&
            strcmp(core->holders[i]->lease.id, request->ask.lease.id) == 0)
            return core->holders[i];
    fault_set(&request->fault, FAULT_NOT_FOUND, "there is no lease '%s': it may have expired",
              request->ask.lease.id);
    request_fail(core, request);
    return NULL;
}

static int64_t or_current(int64_t asked_bytes, int64_t current_bytes)
{
    return asked_bytes < 0 ? current_bytes : asked_bytes;
}

static struct need asked_need(const struct lease_request *ask, struct need current)
{
    return (struct need){or_current(ask->device_bytes, current.device_bytes),
                         or_current(ask->host_bytes, current.host_bytes)};
}

static void renew(struct core *core, struct holder *holder, const struct lease_request *ask)
{
    holder->lease.ttl_ms = or_current(ask->ttl_ms, holder->lease.ttl_ms);
    holder->lease.expires_ms = core->now_ms + holder->lease.ttl_ms;
    holder->reported.device_bytes =
        or_current(ask->held_device_bytes, holder->reported.device_bytes);
    holder->reported.host_bytes = or_current(ask->held_host_bytes, holder->reported.host_bytes);
}

static void resize(struct core *core, struct holder *holder, struct need need)
{
    struct budget budget = core_budget(core, holder->kind == HOLDER_LEASE);
    holder->need = need;
    holder->placed = budget_place(&budget, need, 0);
}

static struct holder *add(struct core *core, const struct lease_request *ask, struct fault *fault)
{
    if (ledger_lease_count(core) >= LEASES_MAX) {
        fault_set(fault, FAULT_QUEUE_FULL, "%d leases are held, which is the most", LEASES_MAX);
        return NULL;
    }
    struct holder *holder = ledger_add(core, ask->rpc ? HOLDER_LENDER : HOLDER_LEASE);
    if (!holder) {
        fault_no_memory(fault);
        return NULL;
    }
    COPY_TEXT(holder->lease.id, ask->id);
    COPY_TEXT(holder->lease.name, ask->name);
    holder->lease.ttl_ms = ask->ttl_ms;
    return holder;
}

void core_restore_lease(struct core *core, const struct lease_request *lease)
{
    struct fault fault;
    struct holder *holder = add(core, lease, &fault);
    if (!holder) {
        note(core, EVENT_FAILED, lease->name, "lease '%s' is lost: %s", lease->name, fault.message);
        return;
    }
    resize(core, holder, asked_need(lease, holder->need));
    renew(core, holder, lease);
}

static void end(struct core *core, struct holder *holder, enum event_kind kind, const char *how)
{
    note(core, kind, holder->lease.name, "lease '%s' of %s %s; its peak was %s", holder->lease.name,
         size_format(need_total_bytes(holder->need)).text, how,
         size_format(need_total_bytes(holder->peak)).text);
    if (holder->kind == HOLDER_LENDER)
        lending_stop(core, holder);
    else
        ledger_remove(core, holder);
    core->hooks.leases_changed(core);
    core->wants_sample = true;
}

static void answer(struct core *core, struct request *request, struct holder *holder)
{
    request->holder = holder;
    request_finish(core, request);
}

/* A renewal holds even if the growth that comes with it has to wait, or is refused. */
static bool update(struct core *core, struct request *request, struct holder *holder)
{
    const struct lease_request *ask = &request->ask.lease;
    struct need old = holder->need;
    struct need need = asked_need(ask, old);
    bool new_ttl = ask->ttl_ms >= 0 && ask->ttl_ms != holder->lease.ttl_ms;
    bool grows = need.device_bytes > old.device_bytes || need.host_bytes > old.host_bytes;
    bool shrinks = !grows && need_total_bytes(need) < need_total_bytes(old);
    renew(core, holder, ask);
    if (shrinks)
        resize(core, holder, need);
    request->stores = shrinks || new_ttl;
    if (request->stores)
        core->hooks.leases_changed(core);
    if (!grows)
        answer(core, request, holder);
    return !grows;
}

bool leases_submit(struct core *core, struct request *request)
{
    if (request->ask.kind == REQUEST_LEASE_CREATE)
        return false;
    struct holder *holder = find(core, request);
    if (!holder)
        return true;
    if (request->ask.kind == REQUEST_LEASE_UPDATE)
        return update(core, request, holder);
    if (request->ask.kind == REQUEST_LEASE_RELEASE) {
        request->holder = holder->kind == HOLDER_LENDER ? holder : NULL;
        request->stores = true;
        end(core, holder, EVENT_LEASE_RELEASED, "is released");
        if (!request->holder)
            request_finish(core, request);
        return true;
    }
    answer(core, request, holder);
    return true;
}

static struct holder *create(struct core *core, const struct lease_request *ask,
                             struct fault *fault)
{
    struct holder *holder = add(core, ask, fault);
    if (!holder)
        return NULL;
    renew(core, holder, ask);
    if (!ask->rpc || lending_start(core, holder, fault) == 0)
        return holder;
    ledger_remove(core, holder);
    return NULL;
}

static void grant(struct core *core, struct request *request, struct holder *holder,
                  struct need need)
{
    if (!holder) {
        holder = create(core, &request->ask.lease, &request->fault);
        if (!holder) {
            request_fail(core, request);
            return;
        }
    }
    resize(core, holder, need);
    note(core, EVENT_LEASE_GRANTED, holder->lease.name, "lease '%s' holds %s device and %s host",
         holder->lease.name, size_format(need.device_bytes).text,
         size_format(need.host_bytes).text);
    request->stores = true;
    core->hooks.leases_changed(core);
    if (request->ask.lease.rpc)
        request->holder = holder;
    else
        answer(core, request, holder);
}

void leases_step(struct core *core, struct request *request, struct set_aside *aside)
{
    const struct lease_request *ask = &request->ask.lease;
    struct asker asker = {
        .name = ask->name, .lease = !ask->rpc, .max_wait_ms = MAX(ask->wait_ms, 0)};
    struct holder *holder = NULL;
    if (ask->rpc && lending_check(core, &request->fault) < 0) {
        request_fail(core, request);
        return;
    }
    if (request->ask.kind == REQUEST_LEASE_UPDATE) {
        holder = find(core, request);
        if (!holder)
            return;
        asker.lease = holder->kind == HOLDER_LEASE;
        struct budget budget = core_budget(core, asker.lease);
        asker.name = holder->lease.name;
        asker.demand = (struct demand){holder->need, ledger_refund(&budget, holder)};
        /* Its holder is alive for as long as it waits here. */
        holder->lease.expires_ms = core->now_ms + holder->lease.ttl_ms;
    }
    asker.demand.need = asked_need(ask, asker.demand.need);
    struct verdict verdict;
    enum room_outcome room = room_seek(core, request, &asker, aside, &verdict);
    if (room == ROOM_NOW) {
        grant(core, request, holder, asker.demand.need);
    } else if (room == ROOM_NONE) {
        room_forecast(core, &asker, &request->forecast);
        request->forecast.is_estimate = request->forecast.verdict.bound_by == TERM_ALLOCATOR;
        refusal_send(core, request, asker.name);
    }
}

void leases_expire(struct core *core)
{
    for (size_t i = core->holder_count; i-- > 0;) {
        struct holder *holder = core->holders[i];
        if (!holder_is_lease(holder) || core->now_ms < holder->lease.expires_ms)
            continue;
        if (core->keeps_leases)
            holder->lease.expires_ms = core->now_ms + holder->lease.ttl_ms;
        else
            end(core, holder, EVENT_LEASE_EXPIRED, "expired");
    }
}
