/* One host's memory, its counters, and its neighbour. */
#include "tests/sim/sim.h"

struct need host_used(void)
{
    struct need used = host->neighbour;
    used.host_bytes += SYSTEM_BYTES;
    for (size_t i = 0; i < SIM_ENGINES + COUNT_OF(host->clients); i++) {
        const struct need *actual =
            i < SIM_ENGINES ? &host->engines[i].actual : &host->clients[i - SIM_ENGINES].actual;
        used.device_bytes += actual->device_bytes;
        used.host_bytes += actual->host_bytes;
    }
    return used;
}

static struct readings read_counters(void)
{
    struct need used = host_used();
    host->neighbour_when_read = host->neighbour;
    return (struct readings){
        .gtt = {READING_OK, host->gtt_bytes, used.device_bytes},
        .vram = {READING_OK, 512 * MIB, 100 * MIB},
        .kfd_bank_bytes = host->gtt_bytes,
        .hip_uses_gtt = true,
        .apu = true,
        .host = {READING_OK, RAM_BYTES, .available_bytes = RAM_BYTES - need_total_bytes(used)},
        .oom_kills = host->oom_kills,
        .runtime = {-1, -1}};
}

bool host_is_late(void)
{
    return host->sample_began_ms < host->late_until_ms;
}

/* A late source keeps the figures that it last had. */
static struct readings read_in_time(void)
{
    struct readings now = read_counters();
    if (host_is_late() && host->late_source == COUNTERS_GPU) {
        now.gtt = host->core->readings.gtt;
        now.gtt.state = READING_LATE;
    } else if (host_is_late() && host->late_source == COUNTERS_HOST) {
        now.host = host->core->readings.host;
        now.host.state = READING_LATE;
    }
    if (host_is_late())
        host->outsiders_ms = world.now_ms;
    return now;
}

static void read_processes(struct sample *sample)
{
    for (size_t i = 0; i < sample->process_count; i++)
        for (struct engine *engine = host->engines; engine < host->engines + SIM_ENGINES;
             engine++) {
            if (engine->pid != sample->processes[i].pid || engine->phase >= PHASE_FREEING ||
                engine->phase == PHASE_UNUSED)
                continue;
            sample->processes[i].late =
                host_is_late() && host->late_source == COUNTERS_SOURCE_COUNT && engine->pid % 2;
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
void sim_sample_step(void)
{
    host->sample_next_ms = world.now_ms + pick(0, 2);
    host->sample_stage = (host->sample_stage + 1) % 4;
    if (host->sample_stage == 1) {
        host->sample_began_ms = world.now_ms;
        core_sample_begin(host->core, &host->sample);
    } else if (host->sample_stage == 2) {
        read_processes(&host->sample);
    } else if (host->sample_stage == 3) {
        host->sample.readings = read_in_time();
    } else {
        world.tally.samples++;
        oracle_before_pass();
        core_sample_done(host->core, &host->sample, world.now_ms);
        oracle_after_pass();
    }
}

void sim_neighbour_step(void)
{
    if (chance(4))
        sim_reload();
    if (chance(2))
        sim_forget_plans();
    if (chance(10) && world.now_ms > host->late_until_ms + 1000) {
        static const enum counter_source sources[] = {COUNTERS_GPU, COUNTERS_HOST,
                                                      COUNTERS_SOURCE_COUNT};
        host->late_source = sources[pick(0, 2)];
        host->late_until_ms = world.now_ms + pick(1, 20000);
    }
    host->neighbour = (struct need){0};
    int64_t free_bytes = MAX(RAM_BYTES - need_total_bytes(host_used()), 0);
    if (chance(12))
        host->neighbour.host_bytes = MAX(free_bytes - pick(0, 3) * GIB, 0);
    else if (chance(2))
        host->neighbour = (struct need){pick(0, free_bytes / 4), pick(0, free_bytes / 4)};
    host->neighbour_next_ms = world.now_ms + pick(500, 60000);
    host->changed_ms = host->outsiders_ms = world.now_ms;
}

static void ignore_plan(struct core *core, const struct model *model)
{
    (void)core;
    (void)model;
}

void sim_host_build(enum term tightest)
{
    host->gtt_bytes = (tightest == TERM_GTT ? 96 : 120) * GIB;
    host->config = (struct config){.gpu_reserve_bytes = GIB,
                                   .host_reserve_bytes = 4 * GIB,
                                   .memory_limit_bytes = tightest == TERM_LIMIT ? 105 * GIB : -1,
                                   .release_timeout_ms = 5000,
                                   .priority_hold_ms = 20000,
                                   .lend_address = "192.0.2.1"};
    host->device = (struct engine_device){
        .backend = ENGINE_BACKEND_HIP, .integrated = true, .dry_run = {900 * MIB, 400 * MIB}};
    for (int i = SIM_FIRST_LOAN; i < SIM_ALL_CLIENTS; i++)
        host->clients[i].next_ms = CLOCK_NEVER;
    sim_models_build();
    struct readings first = read_counters();
    struct core_hooks hooks = {.request_changed = sim_request_changed,
                               .plan_changed = ignore_plan,
                               .leases_changed = sim_leases_changed};
    host->core = core_create(&host->config, &host->device, &first, &hooks, 0);
    sim_reload();
}
