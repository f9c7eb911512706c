/* Split engines, their loans on the peer, and the peer's RPC servers. The calls come in the order
 * of engine/builtin/peers/borrow.c. Links break, and servers crash or take more than was lent. */
#include <string.h>

#include "tests/sim/sim.h"

enum {
    RENEWAL_GAP_MS = SIM_LOAN_TTL_MS / 4,
    CALL_TIMEOUT_MS = SIM_LOAN_TTL_MS / 2,
};

static const struct need FIRST_LOAN = {GIB, 500 * MIB};

/* ---- on the borrower's host ---- */

static void nudge(struct client *loan)
{
    loan->next_ms = MIN(loan->next_ms, world.now_ms + pick(1, 5));
}

static void blame_peer(struct engine_failure *failure, const char *what)
{
    *failure = (struct engine_failure){.peer = SIM_PEER_URL};
    fault_set(&failure->fault, FAULT_ENGINE, "the peer %s", what);
}

static bool is_splitting(const struct host *on)
{
    for (const struct engine *engine = on->engines; engine < on->engines + SIM_ENGINES; engine++)
        if (engine->split && engine->phase != PHASE_UNUSED && engine->phase < PHASE_READY)
            return true;
    return false;
}

void sim_split_begin(struct engine *engine)
{
    static int last_id;
    world.tally.mutual_splits += is_splitting(host->peer);
    engine->split = true;
    blame_peer(&engine->failure, "has too many loans");
    for (int i = SIM_FIRST_LOAN; i < SIM_ALL_CLIENTS && !engine->loan; i++) {
        struct client *loan = &host->peer->clients[i];
        if (loan->borrower || loan->server)
            continue;
        *loan = (struct client){.borrower = engine, .wanted = FIRST_LOAN, .next_ms = CLOCK_NEVER};
        (void)snprintf(loan->lease_id, sizeof loan->lease_id, "loan%d", ++last_id);
        engine->loan = loan;
    }
}

static int64_t layers_room_bytes(struct room room, struct need fixed)
{
    return MAX(MIN(room.device_bytes, room.total_bytes - fixed.host_bytes), 0);
}

/* By room, and what has none goes to the peer, so that the refusal is the peer's. */
static void plan(struct engine *engine)
{
    const struct sim_model *model = engine->model;
    struct engine_plan_step step = model->plan.steps[model->spec.options.smaller_count];
    int64_t all_bytes = step.total.device_bytes;
    int64_t here_bytes = layers_room_bytes(engine->room, step.total);
    int64_t there_bytes = layers_room_bytes(engine->loan->offer, FIRST_LOAN);
    if (here_bytes + there_bytes > all_bytes)
        here_bytes =
            here_bytes / MIB * (all_bytes / MIB) / MAX((here_bytes + there_bytes) / MIB, 1) * MIB;
    step.total.device_bytes = MIN(MAX(here_bytes, 2 * GIB), all_bytes - 2 * GIB);
    step.shares[0].total =
        (struct need){all_bytes - step.total.device_bytes, FIRST_LOAN.host_bytes};
    engine->split_plan = (struct engine_plan){.steps = {step}, .step_count = 1};
}

static bool park(struct engine *engine)
{
    engine->parked = true;
    engine->next_ms = CLOCK_NEVER;
    if (!engine->loan->open)
        nudge(engine->loan);
    return false;
}

static bool borrow(struct engine *engine, struct need need)
{
    struct client *loan = engine->loan;
    loan->wanted = need;
    return (!loan->closing && loan->leased && loan->promised.device_bytes >= need.device_bytes) ||
           park(engine);
}

/* A refusal that no eviction can mend goes to everyone who waits for the engine. */
static void report_failure(struct engine *engine)
{
    bool is_final = engine->failure.figures && !engine->failure.retryable;
    bool waits[SIM_CLIENTS];
    for (int i = 0; i < SIM_CLIENTS; i++)
        waits[i] = host->clients[i].open && host->clients[i].request.holder == engine->owner;
    sim_engine_report(engine, ENGINE_FAILED);
    for (int i = 0; is_final && i < SIM_CLIENTS; i++)
        if (waits[i] && host->clients[i].request.state != TICKET_FAILED)
            violation("unanswered request", "the peer refused %s", engine->model->spec.id);
}

bool sim_split_step(struct engine *engine)
{
    struct client *loan = engine->loan;
    const struct engine_plan_step *step = &engine->split_plan.steps[0];
    if (engine->phase >= PHASE_ENDING) {
        if (!loan)
            return true;
        loan->closing = true;
        if (loan->open && loan->request.ask.kind != REQUEST_LEASE_RELEASE)
            nudge(loan);
        return park(engine);
    }
    if (!loan) {
        world.tally.lost_peers += !engine->failure.figures;
        sim_engine_enter(engine, PHASE_ENDING, pick(1, 50));
        report_failure(engine);
        return false;
    }
    switch (engine->phase) {
    case PHASE_STARTING:
        return borrow(engine, FIRST_LOAN);
    case PHASE_PLANNING:
        plan(engine);
        return room_over_bytes(engine->room, step->total) > 0 ||
               borrow(engine, step->shares[0].total);
    case PHASE_LOADING:
        if (!borrow(engine, step->shares[0].total))
            return false;
        world.tally.splits += engine->load_steps == SIM_LOAD_STEPS - 1;
        if (!loan->open)
            nudge(loan);
        return true;
    default:
        return true;
    }
}

/* ---- on the peer ---- */

static void wake(struct engine *borrower)
{
    borrower->parked = false;
    borrower->next_ms = MIN(borrower->next_ms, world.now_ms + pick(1, 5));
}

/* A lease that is still there is left to expire. */
static void let_go(struct client *loan)
{
    struct engine *borrower = loan->borrower;
    if (borrower->phase < PHASE_ENDING)
        borrower->failure = loan->failure;
    borrower->loan = NULL;
    wake(borrower);
    loan->borrower = NULL;
    loan->next_ms = CLOCK_NEVER;
}

static void refuse(struct client *loan, bool retryable)
{
    static char figures[] = "{}";
    loan->failure =
        (struct engine_failure){.peer = SIM_PEER_URL, .figures = figures, .retryable = retryable};
    fault_set(&loan->failure.fault, FAULT_NO_ROOM, "no room on the peer");
    loan->closing = true;
}

static void call(struct client *loan, enum request_kind kind, struct need need)
{
    loan->request = (struct request){
        .ask = {
            .kind = kind,
            .lease = {.device_bytes = need.device_bytes,
                      .host_bytes = need.host_bytes,
                      .held_device_bytes = loan->server ? loan->server->actual.device_bytes : -1,
                      .held_host_bytes = -1,
                      .ttl_ms = SIM_LOAN_TTL_MS,
                      .rpc = kind == REQUEST_LEASE_CREATE}}};
    COPY_TEXT(loan->request.ask.lease.id, loan->lease_id);
    COPY_TEXT(loan->request.ask.lease.name, loan->lease_id);
    loan->open = true;
    loan->heard_ms = world.now_ms;
    loan->next_ms = world.now_ms + CALL_TIMEOUT_MS;
    core_submit(host->core, &loan->request, world.now_ms);
}

void sim_loan_answered(struct client *loan)
{
    const struct request *request = &loan->request;
    if (request->state != TICKET_DONE || request->ask.lease.device_bytes < 0)
        return;
    loan->leased = true;
    if (request->ask.kind != REQUEST_LEASE_UPDATE)
        return;
    loan->promised.device_bytes = request->ask.lease.device_bytes;
    loan->server->promised = loan->promised;
    host->changed_ms = world.now_ms;
    oracle_admitted(true);
}

static void end_call(struct client *loan)
{
    const struct request *request = &loan->request;
    loan->open = false;
    loan->next_ms = world.now_ms + RENEWAL_GAP_MS;
    core_withdraw(host->core, &loan->request, world.now_ms);
    if (request->ask.kind == REQUEST_LEASE_RELEASE) {
        let_go(loan);
        return;
    }
    if (request->state == TICKET_FAILED && request->fault.kind == FAULT_NO_ROOM) {
        refuse(loan, request->forecast.verdict.retryable || chance(2));
    } else if (request->state != TICKET_DONE) {
        blame_peer(&loan->failure, "declined");
        loan->closing = true;
    }
    if (loan->closing || loan->wanted.device_bytes > loan->promised.device_bytes)
        nudge(loan);
    else if (loan->borrower->parked)
        wake(loan->borrower);
}

/* The server follows its borrower's load. */
static void fill(struct client *loan)
{
    struct engine *server = loan->server;
    if (!server || server->phase != PHASE_LENDING || loan->outgrown_ms)
        return;
    struct need next = server->actual;
    next.device_bytes =
        server->promised.device_bytes / 100 * (95 * loan->borrower->load_steps / SIM_LOAD_STEPS);
    if (next.device_bytes <= server->actual.device_bytes)
        return;
    bool outgrows = chance(40);
    if (outgrows)
        next.device_bytes = server->promised.device_bytes + GIB;
    if (!sim_engine_may_hold(server, next)) {
        refuse(loan, true);
        return;
    }
    server->actual = next;
    loan->outgrown_ms = outgrows ? world.now_ms : 0;
    host->changed_ms = world.now_ms;
}

void sim_loan_step(struct client *loan)
{
    static const struct need unchanged = {-1, -1};
    if (loan->open) {
        end_call(loan);
        return;
    }
    if (!loan->closing)
        fill(loan);
    if (!loan->closing && chance(150)) {
        blame_peer(&loan->failure, "is lost");
        let_go(loan);
    } else if (loan->closing && !loan->leased) {
        let_go(loan);
    } else if (loan->closing) {
        call(loan, REQUEST_LEASE_RELEASE, unchanged);
    } else if (!loan->leased) {
        loan->offer = core_lending_room(host->core);
        oracle_offered(loan->offer);
        call(loan, REQUEST_LEASE_CREATE, loan->wanted);
    } else {
        bool grows = loan->wanted.device_bytes > loan->promised.device_bytes;
        call(loan, REQUEST_LEASE_UPDATE,
             grows ? (struct need){loan->wanted.device_bytes, -1} : unchanged);
    }
}

void sim_server_start(struct engine *server, const char *lease_name)
{
    struct client *loan = &host->clients[SIM_FIRST_LOAN];
    while (strcmp(loan->lease_id, lease_name) != 0)
        loan++;
    loan->server = server;
    server->loan = loan;
    server->promised = loan->promised = FIRST_LOAN;
    sim_engine_enter(server, PHASE_OPENING, pick(50, 1500));
    oracle_admitted(true);
}

void sim_server_step(struct engine *server)
{
    if (server->phase == PHASE_OPENING && !chance(100)) {
        server->actual.host_bytes = server->promised.host_bytes / 2;
        sim_engine_enter(server, PHASE_LENDING, pick(1000, 2400000));
        sim_engine_report(server, ENGINE_STARTED);
        sim_engine_report(server, ENGINE_READY);
        return;
    }
    fault_set(&server->failure.fault, FAULT_ENGINE, "simulated");
    sim_engine_enter(server, PHASE_ENDING, pick(1, 50));
    sim_engine_report(server, ENGINE_FAILED);
}
