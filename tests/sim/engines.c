/* Engines that load in steps, are refused memory, crash, and free their memory late. */
#include "tests/sim/sim.h"

enum {
    LOAD_STEPS = 4
};

static void report(struct engine *engine, enum engine_report_kind kind)
{
    struct engine_report report = {.kind = kind,
                                   .pid = engine->pid,
                                   .plan = &engine->model->plan,
                                   .model = &engine->loaded,
                                   .failure = &engine->failure};
    core_engine_report(world.core, engine->owner, &report, world.now_ms);
}

static void enter(struct engine *engine, enum phase phase, int64_t after_ms)
{
    engine->phase = phase;
    engine->next_ms = after_ms == CLOCK_NEVER ? CLOCK_NEVER : world.now_ms + after_ms;
    world.changed_ms = world.now_ms;
}

static void promise(struct engine *engine, int32_t context)
{
    engine->context = context;
    engine->promised = world.device.dry_run;
    for (size_t i = 0; i < engine->model->plan.step_count; i++)
        if (engine->model->plan.steps[i].context == context)
            engine->promised = engine->model->plan.steps[i].total;
    if (engine->vocabulary_only)
        engine->promised = engine_vocabulary_need(engine->model->spec.info.token_count, 0);
    oracle_admitted(!engine->vocabulary_only);
    oracle_left_kept_room(engine);
}

struct engine *engine_start(const struct engine_launch *launch)
{
    static pid_t last_pid;
    struct engine *engine = world.engines;
    while (engine->phase != PHASE_UNUSED)
        engine++;
    *engine = (struct engine){
        .owner = launch->owner, .pid = ++last_pid, .vocabulary_only = launch->vocabulary_only};
    world.tally.vocabularies += launch->vocabulary_only;
    for (int i = 0; i < SIM_MODELS; i++)
        for (size_t step = 0; step <= SIM_LARGER_SHAPES; step++)
            if (launch->options == model_spec_options(&world.models[i].spec, step))
                engine->model = &world.models[i];
    world.tally.smaller_loads += launch->options != &engine->model->spec.options;
    oracle_started(engine);
    enter(engine, PHASE_STARTING, pick(1, 5));
    promise(engine, launch->load_context);
    return engine;
}

void engine_load(struct engine *engine, int32_t context)
{
    enter(engine, PHASE_LOADING, pick(10, 500));
    promise(engine, context);
}

void engine_shed(struct engine *engine)
{
    (void)engine;
}

void engine_stop(struct engine *engine, enum engine_stop_mode stop_mode)
{
    (void)stop_mode;
    if (engine->phase >= PHASE_ENDING)
        return;
    if (engine->phase == PHASE_READY)
        oracle_stopped(engine);
    enter(engine, PHASE_ENDING, pick(5, 300));
}

void engine_free(struct engine *engine)
{
    if (engine->phase < PHASE_FREEING || engine->users > 0)
        violation("freed in use", "the engine of %s", engine->model->spec.id);
    engine->freed = true;
    if (engine->phase == PHASE_EXITED)
        engine->phase = PHASE_UNUSED;
}

static void fail(struct engine *engine, enum fault_kind kind, int64_t refused_bytes)
{
    bool killed = kind == FAULT_ENGINE && chance(2);
    world.oom_kills += killed && chance(4);
    world.tally.crashed += kind == FAULT_ENGINE;
    world.tally.allocations_refused += kind == FAULT_NO_ROOM;
    engine->failure = (struct engine_failure){
        .refused_bytes = refused_bytes, .on_device = kind == FAULT_NO_ROOM, .killed = killed};
    fault_set(&engine->failure.fault, kind, "simulated");
    enter(engine, PHASE_ENDING, pick(1, 50));
    report(engine, ENGINE_FAILED);
}

static void load_more(struct engine *engine)
{
    /* A real engine stays a little under its plan. */
    int64_t percent = 95 * ++engine->load_steps / LOAD_STEPS;
    struct need next = {engine->promised.device_bytes / 100 * percent,
                        engine->promised.host_bytes / 100 * percent};
    next.host_bytes = MAX(next.host_bytes, engine->actual.host_bytes);
    int64_t more_bytes = next.device_bytes - engine->actual.device_bytes;
    struct need used = world_used();
    if (used.device_bytes + more_bytes > world.gtt_bytes ||
        need_total_bytes(used) + more_bytes > RAM_BYTES || chance(400)) {
        fail(engine, FAULT_NO_ROOM, chance(2) ? more_bytes : 0);
        return;
    }
    engine->actual = next;
    if (chance(300)) {
        fail(engine, chance(2) ? FAULT_ENGINE : FAULT_TIMEOUT, 0);
    } else if (engine->load_steps < LOAD_STEPS) {
        enter(engine, PHASE_LOADING, pick(10, 800));
    } else {
        engine->loaded.buffers.device_bytes = engine->actual.device_bytes;
        engine->last_used_ms =
            engine->owner->run.reshaped ? engine->owner->run.last_used_ms : world.now_ms;
        enter(engine, PHASE_READY, pick(1000, 1200000));
        report(engine, ENGINE_READY);
    }
}

void sim_engine_step(struct engine *engine)
{
    switch (engine->phase) {
    case PHASE_STARTING:
        engine->actual.host_bytes = 30 * MIB;
        enter(engine, engine->context ? PHASE_LOADING : PHASE_PLANNING,
              pick(50, engine->context ? 400 : 10000));
        report(engine, ENGINE_STARTED);
        break;
    case PHASE_PLANNING:
        enter(engine, PHASE_PLANNED, CLOCK_NEVER);
        report(engine, ENGINE_PLANNED);
        break;
    case PHASE_LOADING:
        load_more(engine);
        break;
    case PHASE_READY:
        fail(engine, FAULT_ENGINE, 0);
        break;
    case PHASE_ENDING:
        engine->actual.host_bytes = 0;
        enter(engine, PHASE_FREEING, chance(3) ? pick(100, 2500) : 0);
        report(engine, ENGINE_EXITED);
        break;
    default:
        engine->actual.device_bytes = 0;
        enter(engine, engine->freed ? PHASE_UNUSED : PHASE_EXITED, CLOCK_NEVER);
    }
}
