/* Clients that ask for models and give up at random, and jobs that take leases and die. */
#include <string.h>

#include "tests/sim/sim.h"

static bool is_leaser(const struct client *client)
{
    return client >= &host->clients[SIM_CLIENTS];
}

static bool is_loan(const struct client *client)
{
    return client >= &host->clients[SIM_FIRST_LOAN];
}

static void submit(struct client *client, struct admission_request ask)
{
    memset(&client->request, 0, sizeof client->request);
    client->request.ask = ask;
    client->open = true;
    bool gives_up = !is_leaser(client) && chance(10);
    client->next_ms = gives_up ? world.now_ms + pick(0, 5000) : CLOCK_NEVER;
    core_submit(host->core, &client->request, world.now_ms);
}

/* Now and then one host is asked mostly for models that need both, and the other for little. */
static bool has_split_season(const struct host *on)
{
    return world.now_ms / 900000 % 6 == 3 * (on - world.hosts);
}

static void ask_for_model(struct client *client)
{
    /* Lopsided: the first two loads get most of the traffic. */
    struct sim_model *model = &host->models[pick(0, chance(6) ? SIM_MODELS - 1 : 1)];
    if (chance(3))
        model = &host->models[SIM_LOADS + pick(0, 2)];
    if (has_split_season(host) && !chance(20))
        model = &host->models[SIM_LOADS - 1 - (world.now_ms / 60000 + chance(8)) % 3];
    /* A request that began before a reload may still have the old version. */
    if (model->removed && (sim_stand_in(model)->spec.key == model->spec.key || !chance(8)))
        model = sim_stand_in(model);
    enum request_kind kind = REQUEST_USE;
    if (chance(25))
        kind = (enum request_kind)pick(REQUEST_LOAD, REQUEST_PLAN);
    else if (chance(12))
        kind = REQUEST_TOKENIZE;
    struct admission_request ask = {.kind = kind, .spec = &model->spec};
    if (kind == REQUEST_USE && chance(10))
        ask.least_context = 4096 << pick(0, 6);
    submit(client, ask);
}

static void move_lease_memory(struct client *client, struct need actual)
{
    client->actual = actual;
    host->changed_ms = host->outsiders_ms = world.now_ms;
}

static void act_on_lease(struct client *client)
{
    static int last_id;
    struct admission_request ask = {
        .kind = REQUEST_LEASE_UPDATE,
        .lease = {.name = "job", -1, -1, -1, -1, .ttl_ms = 60000, .wait_ms = pick(0, 1) * 20000}};
    if (!client->leased) {
        (void)snprintf(client->lease_id, sizeof client->lease_id, "%d", ++last_id);
        ask.kind = REQUEST_LEASE_CREATE;
        ask.lease.device_bytes = pick(1, 24) * GIB;
        ask.lease.host_bytes = pick(1, 6) * GIB;
    } else if (world.winding_down || chance(4)) {
        move_lease_memory(client, (struct need){0});
        client->dead = chance(4);
        client->next_ms = CLOCK_NEVER;
        if (client->dead)
            return;
        ask.kind = REQUEST_LEASE_RELEASE;
    } else if (chance(5)) {
        ask.lease.device_bytes = client->promised.device_bytes + pick(1, 8) * GIB;
    } else {
        move_lease_memory(
            client, (struct need){pick(client->actual.device_bytes, client->promised.device_bytes),
                                  pick(client->actual.host_bytes, client->promised.host_bytes)});
        ask.lease.held_device_bytes = client->actual.device_bytes;
        ask.lease.held_host_bytes = client->actual.host_bytes;
    }
    COPY_TEXT(ask.lease.id, client->lease_id);
    submit(client, ask);
}

static void withdraw(struct client *client)
{
    world.tally.cancelled += client->request.state < TICKET_GRANTED;
    if (client->engine) {
        client->engine->users--;
        client->engine->last_used_ms = world.now_ms;
    }
    client->engine = NULL;
    client->open = false;
    int64_t rest_ms = is_leaser(client) && !client->leased ? 200000 : 15000;
    /* Quiet spells let models go idle, and let the oracle's exact checks apply. */
    if (!client->leased && world.now_ms / 300000 % 2)
        rest_ms *= 8;
    if (!client->leased && (has_split_season(host) || has_split_season(host->peer)))
        rest_ms = has_split_season(host) && !is_leaser(client) ? 150000 : 900000;
    client->next_ms = world.now_ms + pick(0, rest_ms);
    core_withdraw(host->core, &client->request, world.now_ms);
}

void sim_client_step(struct client *client)
{
    if (is_loan(client))
        sim_loan_step(client);
    else if (client->open)
        withdraw(client);
    else if (world.winding_down && !client->leased)
        client->next_ms = CLOCK_NEVER;
    else if (is_leaser(client))
        act_on_lease(client);
    else
        ask_for_model(client);
}

void sim_request_changed(struct core *core, struct request *request)
{
    (void)core;
    struct client *client = (struct client *)request;
    if (request->state == TICKET_GRANTED) {
        client->engine = request->holder->engine;
        if (client->engine->vocabulary_only && request->ask.kind != REQUEST_TOKENIZE)
            violation("no weights", "a request got only a vocabulary");
        if (client->engine->model->spec.key != request->ask.spec->key)
            violation("wrong engine", "%s got that of %s", request->ask.spec->id,
                      client->engine->model->spec.id);
        world.tally.shared_grants += &client->engine->model->spec != request->ask.spec;
        world.tally.stale_grants += request->ask.spec->generation < host->config.generation;
        client->engine->users++;
        client->engine->last_used_ms = world.now_ms;
        client->next_ms = world.now_ms + (chance(100) ? pick(20000, 90000) : pick(50, 4000));
        if (request->ask.kind == REQUEST_TOKENIZE)
            client->next_ms = world.now_ms + pick(1, 200);
        world.tally.granted++;
    } else if (request->state > TICKET_GRANTED) {
        client->next_ms = world.now_ms + pick(0, 2);
    }
    if (request->state == TICKET_DONE && request->ask.kind == REQUEST_LOAD)
        request->holder->engine->last_used_ms = world.now_ms;
    if (request->state == TICKET_FAILED && request->fault.kind == FAULT_NO_ROOM)
        oracle_refused(request);
    if (request->state == TICKET_FAILED && request->fault.kind == FAULT_BUDGET_UNKNOWN) {
        if (!host_is_late())
            violation("refusal of what fits", "%s", request->fault.message);
        world.tally.late_refusals++;
    }
    const struct lease_request *lease = &request->ask.lease;
    if (is_loan(client) && request->state > TICKET_GRANTED)
        sim_loan_answered(client);
    if (request->state != TICKET_DONE || !is_leaser(client) || is_loan(client) ||
        lease->device_bytes < 0)
        return;
    client->promised =
        (struct need){lease->device_bytes, MAX(lease->host_bytes, client->promised.host_bytes)};
    client->leased = true;
    host->changed_ms = world.now_ms;
    world.tally.leased++;
    oracle_admitted(true);
}

void sim_leases_changed(struct core *core)
{
    for (struct client *client = &host->clients[SIM_CLIENTS];
         client < host->clients + SIM_FIRST_LOAN; client++) {
        bool kept = false;
        for (size_t i = 0; i < core->holder_count; i++)
            kept |= holder_is_lease(core->holders[i]) &&
                    strcmp(core->holders[i]->lease.id, client->lease_id) == 0;
        if (kept || !client->leased)
            continue;
        if (!client->dead && client->request.ask.kind != REQUEST_LEASE_RELEASE)
            violation("lost lease", "lease %s ended while its holder renewed it", client->lease_id);
        if (client->dead)
            client->next_ms = world.now_ms;
        client->leased = client->dead = false;
        client->promised = (struct need){0};
        host->changed_ms = world.now_ms;
    }
}
