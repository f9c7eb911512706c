/* usage: sim SEED EVENTS. Prints its tally as JSON, or the first violation. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "tests/sim/sim.h"

enum {
    WIND_DOWN_MS = 900000
};

struct world world;
struct host *host;

int64_t pick(int64_t low, int64_t high)
{
    world.random = world.random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return low + (int64_t)((world.random >> 20) % (uint64_t)(high - low + 1));
}

bool chance(int one_in)
{
    return pick(1, one_in) == 1;
}

/* Whatever happens next: a client's step, an engine's, a sample's or else the neighbour's. */
struct next {
    int64_t at_ms;
    struct host *host;
    struct client *client;
    struct engine *engine;
    bool is_sample;
};

static void consider(struct next *next, struct next other)
{
    if (other.at_ms < next->at_ms)
        *next = other;
}

static void look_at(struct host *on, struct next *next)
{
    int64_t sample_ms =
        on->sample_stage ? on->sample_next_ms : MAX(core_sample_due_ms(on->core), world.now_ms);
    consider(next, (struct next){sample_ms, on, .is_sample = true});
    consider(next, (struct next){on->neighbour_next_ms, .host = on});
    for (struct engine *engine = on->engines; engine < on->engines + SIM_ENGINES; engine++)
        if (engine->phase != PHASE_UNUSED)
            consider(next, (struct next){engine->next_ms, on, .engine = engine});
    for (struct client *client = on->clients; client < on->clients + SIM_ALL_CLIENTS; client++)
        consider(next, (struct next){client->next_ms, on, .client = client});
}

static void step(void)
{
    struct next next = {CLOCK_NEVER, .host = world.hosts};
    for (int i = 0; i < SIM_HOSTS; i++)
        look_at(&world.hosts[i], &next);
    host = next.host;
    world.now_ms = next.at_ms;
    world.tally.events += !next.is_sample;
    if (next.client)
        sim_client_step(next.client);
    else if (next.engine)
        sim_engine_step(next.engine);
    else if (next.is_sample)
        sim_sample_step();
    else
        sim_neighbour_step();
}

static void print_log(enum log_level level, const char *message, const char *const *fields)
{
    (void)level;
    (void)fields;
    if (getenv("SIM_LOG"))
        fprintf(stderr, "%" PRId64 " ms, host %td: %s\n", world.now_ms, host - world.hosts,
                message);
}

static void build_world(uint64_t seed)
{
    static const enum term tightest[] = {TERM_GTT, TERM_LIMIT, TERM_HOST};
    world.random = seed;
    for (uint64_t i = 0; i < SIM_HOSTS; i++) {
        host = &world.hosts[i];
        host->peer = &world.hosts[SIM_HOSTS - 1 - i];
        sim_host_build(tightest[(seed + i) % COUNT_OF(tightest)]);
    }
}

static void run_for(int64_t span_ms)
{
    for (int64_t end_ms = world.now_ms + span_ms; world.now_ms < end_ms;)
        step();
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    log_set_level(getenv("SIM_LOG") ? LOG_LEVEL_INFO : LOG_LEVEL_ERROR);
    log_set_sink(print_log);
    build_world(strtoull(argv[1], NULL, 10));
    for (int64_t events = strtoll(argv[2], NULL, 10); world.tally.events < events;)
        step();
    world.winding_down = true;
    run_for(WIND_DOWN_MS);
    for (host = world.hosts; host < world.hosts + SIM_HOSTS; host++)
        core_revoke(host->core, world.now_ms);
    run_for(WIND_DOWN_MS);
    for (host = world.hosts; host < world.hosts + SIM_HOSTS; host++)
        oracle_at_rest();

    printf("{\"seconds\": %" PRId64, world.now_ms / 1000);
#define PRINT(name) printf(", \"" #name "\": %" PRId64, world.tally.name);
    SIM_TALLY(PRINT)
    puts("}");
    return 0;
}
