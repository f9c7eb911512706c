/* usage: sim SEED EVENTS. Prints its tally as JSON, or the first violation. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "tests/sim/sim.h"

enum {
    WIND_DOWN_MS = 900000
};

struct world world;

int64_t pick(int64_t low, int64_t high)
{
    world.random = world.random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return low + (int64_t)((world.random >> 20) % (uint64_t)(high - low + 1));
}

bool chance(int one_in)
{
    return pick(1, one_in) == 1;
}

struct model_spec *model_spec_ref(struct model_spec *spec)
{
    ((struct sim_model *)spec)->references++;
    return spec;
}

void model_spec_unref(struct model_spec *spec)
{
    ((struct sim_model *)spec)->references--;
}

struct need world_used(void)
{
    struct need used = world.neighbour;
    used.host_bytes += SYSTEM_BYTES;
    for (size_t i = 0; i < ENGINES_MAX + COUNT_OF(world.clients); i++) {
        const struct need *actual =
            i < ENGINES_MAX ? &world.engines[i].actual : &world.clients[i - ENGINES_MAX].actual;
        used.device_bytes += actual->device_bytes;
        used.host_bytes += actual->host_bytes;
    }
    return used;
}

static struct readings read_counters(void)
{
    struct need used = world_used();
    world.neighbour_when_read = world.neighbour;
    return (struct readings){
        .gtt = {READING_OK, world.gtt_bytes, used.device_bytes},
        .vram = {READING_OK, 512 * MIB, 100 * MIB},
        .kfd_bank_bytes = world.gtt_bytes,
        .hip_uses_gtt = true,
        .apu = true,
        .host = {READING_OK, RAM_BYTES, .available_bytes = RAM_BYTES - need_total_bytes(used)},
        .oom_kills = world.oom_kills,
        .runtime = {-1, -1}};
}

bool world_is_late(void)
{
    return world.sample_began_ms < world.late_until_ms;
}

/* A late source keeps the figures that it last had. */
static struct readings read_in_time(void)
{
    struct readings now = read_counters();
    if (world_is_late() && world.late_source == COUNTERS_GPU) {
        now.gtt = world.core->readings.gtt;
        now.gtt.state = READING_LATE;
    } else if (world_is_late() && world.late_source == COUNTERS_HOST) {
        now.host = world.core->readings.host;
        now.host.state = READING_LATE;
    }
    if (world_is_late())
        world.outsiders_ms = world.now_ms;
    return now;
}

static void read_processes(struct sample *sample)
{
    for (size_t i = 0; i < sample->process_count; i++)
        for (struct engine *engine = world.engines; engine < world.engines + ENGINES_MAX;
             engine++) {
            if (engine->pid != sample->processes[i].pid || engine->phase >= PHASE_FREEING ||
                engine->phase == PHASE_UNUSED)
                continue;
            sample->processes[i].late =
                world_is_late() && world.late_source == COUNTERS_SOURCE_COUNT && engine->pid % 2;
            sample->processes[i].found = !sample->processes[i].late;
            world.tally.late_processes += sample->processes[i].late;
            int64_t file_bytes = sample->processes[i].found ? world.now_ms % 1000 * MIB : 0;
            engine->most_file_bytes = MAX(engine->most_file_bytes, file_bytes);
            int64_t high_water_bytes = engine->actual.host_bytes + engine->most_file_bytes;
            sample->processes[i].usage =
                (struct process_usage){.host_bytes = engine->actual.host_bytes,
                                       .peak_host_bytes = high_water_bytes - file_bytes,
                                       .file_bytes = file_bytes,
                                       .device_known = true,
                                       .gtt_bytes = engine->actual.device_bytes};
        }
}

/* The world moves on between the stages, as it does under a real counter thread. */
static void step_sample(void)
{
    world.sample_next_ms = world.now_ms + pick(0, 2);
    world.sample_stage = (world.sample_stage + 1) % 4;
    if (world.sample_stage == 1) {
        world.sample_began_ms = world.now_ms;
        core_sample_begin(world.core, &world.sample);
    } else if (world.sample_stage == 2) {
        read_processes(&world.sample);
    } else if (world.sample_stage == 3) {
        world.sample.readings = read_in_time();
    } else {
        world.tally.samples++;
        oracle_before_pass();
        core_sample_done(world.core, &world.sample, world.now_ms);
        oracle_after_pass();
    }
}

/* Names come and go, but for the first of each load. */
static void reload(void)
{
    struct catalog_entry entries[SIM_MODELS];
    size_t count = 0;
    for (int i = 0; i < SIM_MODELS; i++) {
        world.models[i].removed = i >= SIM_LOADS && chance(4);
        if (!world.models[i].removed)
            entries[count++] = (struct catalog_entry){.spec = &world.models[i].spec};
    }
    world.tally.reloads++;
    core_reconfigure(world.core, &world.config, entries, count);
}

/* As new files would, so that dry runs also happen on a full host. */
static void forget_plans(void)
{
    struct model *model;
    TAILQ_FOREACH (model, &world.core->models, link)
        if (model->users == 0)
            model->plan.dry_run.step_count = 0;
}

static void step_neighbour(void)
{
    if (chance(4))
        reload();
    if (chance(2))
        forget_plans();
    if (chance(10) && world.now_ms > world.late_until_ms + 1000) {
        static const enum counter_source sources[] = {COUNTERS_GPU, COUNTERS_HOST,
                                                      COUNTERS_SOURCE_COUNT};
        world.late_source = sources[pick(0, 2)];
        world.late_until_ms = world.now_ms + pick(1, 20000);
    }
    world.neighbour = (struct need){0};
    int64_t free_bytes = MAX(RAM_BYTES - need_total_bytes(world_used()), 0);
    if (chance(12))
        world.neighbour.host_bytes = MAX(free_bytes - pick(0, 3) * GIB, 0);
    else if (chance(2))
        world.neighbour = (struct need){pick(0, free_bytes / 4), pick(0, free_bytes / 4)};
    world.neighbour_next_ms = world.now_ms + pick(500, 60000);
    world.changed_ms = world.outsiders_ms = world.now_ms;
}

static void step(void)
{
    int64_t sample_ms = world.sample_stage ? world.sample_next_ms
                                           : MAX(core_sample_due_ms(world.core), world.now_ms);
    int64_t next_ms = MIN(sample_ms, world.neighbour_next_ms);
    struct engine *engine = NULL;
    struct client *client = NULL;
    for (int i = 0; i < ENGINES_MAX; i++)
        if (world.engines[i].phase != PHASE_UNUSED && world.engines[i].next_ms < next_ms) {
            engine = &world.engines[i];
            next_ms = engine->next_ms;
        }
    for (size_t i = 0; i < COUNT_OF(world.clients); i++)
        if (world.clients[i].next_ms < next_ms) {
            client = &world.clients[i];
            next_ms = client->next_ms;
        }
    world.now_ms = next_ms;
    world.tally.events += next_ms != sample_ms;
    if (client)
        sim_client_step(client);
    else if (engine)
        sim_engine_step(engine);
    else if (next_ms == sample_ms)
        step_sample();
    else
        step_neighbour();
}

static void build_model(int index)
{
    static const int64_t weights_gib[SIM_LOADS] = {18, 40, 1, 62, 30, 5, 85, 130};
    struct sim_model *model = &world.models[index];
    model->settings = (struct model_settings){.pinned = index == 2,
                                              .priority = index == 1 ? 1 : -(index == 5),
                                              .idle_ttl_ms = index == 4 ? 20000 : 0,
                                              .max_wait_ms = index == 3  ? 0
                                                             : index % 2 ? 30000
                                                                         : -1};
    model->spec =
        (struct model_spec){.key = (uint64_t)index,
                            .settings = &model->settings,
                            .dry_run = world.device.dry_run,
                            .options.min_context = index == 4 ? 8192 : 0,
                            .info.token_count = 10000000, /* absurd, so that its room matters */
                            .tensor_bytes = weights_gib[index] * GIB};
    (void)snprintf(model->spec.id, sizeof model->spec.id, "model%d", index);
    int larger = index == 3 || index == 5 ? 0 : SIM_LARGER_SHAPES;
    model->spec.options.smaller_count = (size_t)larger;
    model->spec.smaller = model->smaller;
    model->spec.extra_limit_bytes = 12 * GIB;
    model->plan.step_count = (size_t)larger + SIM_STEPS;
    int64_t kv_bytes = pick(GIB, 12 * GIB);
    int64_t host_bytes = pick(500 * MIB, 2 * GIB);
    for (int i = 0; i < SIM_STEPS; i++)
        model->plan.steps[larger + i] = (struct engine_plan_step){
            .context = 32768 >> i,
            .total = {model->spec.tensor_bytes + (kv_bytes >> i), host_bytes}};
    int64_t extra_bytes = pick(6 * GIB, 14 * GIB);
    for (int i = 0; i < larger; i++)
        model->plan.steps[i] = (struct engine_plan_step){
            .context = 32768 << (larger - i),
            .total = need_add(model->plan.steps[larger].total,
                              (struct need){extra_bytes >> i, 300 * MIB >> i})};
}

/* Another name for a load, which differs from the first in how long it would keep it. */
static void build_second_name(int index)
{
    static const struct {
        int load;
        struct model_settings settings;
    } names[SIM_MODELS - SIM_LOADS] = {
        {0, {.priority = 2, .max_wait_ms = 0}},
        {1, {.priority = -1, .max_wait_ms = 60000}},
        {1, {.idle_ttl_ms = 5000, .max_wait_ms = 2000}},
        {4, {.idle_ttl_ms = 60000, .max_wait_ms = 30000}},
        {5, {.pinned = true, .max_wait_ms = 30000}},
    };
    struct sim_model *model = &world.models[index];
    *model = world.models[names[index - SIM_LOADS].load];
    model->settings = names[index - SIM_LOADS].settings;
    model->spec.settings = &model->settings;
    model->spec.smaller = model->smaller;
    (void)snprintf(model->spec.id, sizeof model->spec.id, "model%d", index);
}

static void ignore_plan(struct core *core, const struct model *model)
{
    (void)core;
    (void)model;
}

static void ignore_log(enum log_level level, const char *message, const char *const *fields)
{
    (void)level;
    (void)message;
    (void)fields;
}

static void build_world(uint64_t seed)
{
    world.random = seed;
    /* So that each of gtt, host and limit gets to bind. */
    world.gtt_bytes = (seed % 3 == 0 ? 96 : 120) * GIB;
    world.config = (struct config){.gpu_reserve_bytes = GIB,
                                   .host_reserve_bytes = 4 * GIB,
                                   .memory_limit_bytes = seed % 3 == 1 ? 105 * GIB : -1,
                                   .release_timeout_ms = 5000,
                                   .priority_hold_ms = 20000};
    world.device = (struct engine_device){
        .backend = ENGINE_BACKEND_HIP, .integrated = true, .dry_run = {900 * MIB, 400 * MIB}};
    for (int i = 0; i < SIM_LOADS; i++)
        build_model(i);
    for (int i = SIM_LOADS; i < SIM_MODELS; i++)
        build_second_name(i);
    struct readings first = read_counters();
    struct core_hooks hooks = {.request_changed = sim_request_changed,
                               .plan_changed = ignore_plan,
                               .leases_changed = sim_leases_changed};
    world.core = core_create(&world.config, &world.device, &first, &hooks, 0);
    reload();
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
    if (!getenv("SIM_LOG")) {
        log_set_level(LOG_LEVEL_ERROR);
        log_set_sink(ignore_log);
    }
    build_world(strtoull(argv[1], NULL, 10));
    for (int64_t events = strtoll(argv[2], NULL, 10); world.tally.events < events;)
        step();
    world.winding_down = true;
    run_for(WIND_DOWN_MS);
    core_revoke(world.core, world.now_ms);
    run_for(WIND_DOWN_MS);
    oracle_at_rest();

    const struct tally *t = &world.tally;
    printf("{\"events\": %" PRId64 ", \"samples\": %" PRId64 ", \"granted\": %" PRId64
           ", \"refused\": %" PRId64 ", \"cancelled\": %" PRId64 ", \"evicted\": %" PRId64
           ", \"crashed\": %" PRId64 ", \"allocations_refused\": %" PRId64 ", \"leased\": %" PRId64
           ", \"exact_refusals\": %" PRId64 ", \"exact_evictions\": %" PRId64
           ", \"vocabularies\": %" PRId64 ", \"shared_grants\": %" PRId64 ", \"reloads\": %" PRId64
           ", \"late_refusals\": %" PRId64 ", \"late_processes\": %" PRId64 ", \"loans\": %" PRId64
           ", \"shrunk\": %" PRId64 ", \"regrown\": %" PRId64 ", \"smaller_loads\": %" PRId64
           ", \"kept_rooms\": %" PRId64 "}\n",
           t->events, t->samples, t->granted, t->refused, t->cancelled, t->evicted, t->crashed,
           t->allocations_refused, t->leased, t->exact_refusals, t->exact_evictions,
           t->vocabularies, t->shared_grants, t->reloads, t->late_refusals, t->late_processes,
           t->loans, t->shrunk, t->regrown, t->smaller_loads, t->kept_rooms);
    return 0;
}
