/* Engines that load in steps, are refused memory, crash, and free their memory late. */
#include "tests/sim/sim.h"

static const struct engine_plan *plan_of(const struct engine *engine)
{
    return engine->split || !engine->model ? &engine->split_plan : &engine->model->plan;
}

void sim_engine_report(struct engine *engine, enum engine_report_kind kind)
{
    struct engine_report report = {.kind = kind,
                                   .pid = engine->pid,
                                   .plan = plan_of(engine),
                                   .model = &engine->loaded,
                                   .failure = &engine->failure};
    core_engine_report(host->core, engine->owner, &report, world.now_ms);
}

void sim_engine_enter(struct engine *engine, enum phase phase, int64_t after_ms)
{
    engine->phase = phase;
    engine->parked = false;
    engine->next_ms = after_ms == CLOCK_NEVER ? CLOCK_NEVER : world.now_ms + after_ms;
    host->changed_ms = world.now_ms;
}

static void promise(struct engine *engine, int32_t context)
{
    engine->context = context;
    engine->promised = host->device.dry_run;
    const struct engine_plan *plan = plan_of(engine);
    for (size_t i = 0; i < plan->step_count; i++)
        if (plan->steps[i].context == context)
            engine->promised = plan->steps[i].total;
    if (engine->vocabulary_only)
        engine->promised = engine_vocabulary_need(engine->model->spec.info.token_count, 0);
    oracle_context(engine);
    oracle_admitted(!engine->vocabulary_only);
    oracle_left_kept_room(engine);
}

struct engine *engine_start(const struct engine_launch *launch)
{
    static pid_t last_pid;
    struct engine *engine = host->engines;
    while (engine->phase != PHASE_UNUSED)
        if (++engine == host->engines + SIM_ENGINES)
            violation("leaked reservation", "%d engines are not freed", SIM_ENGINES);
    *engine = (struct engine){
        .owner = launch->owner, .pid = ++last_pid, .vocabulary_only = launch->vocabulary_only};
    if (launch->options->lend_address) {
        sim_server_start(engine, launch->name);
        return engine;
    }
    world.tally.vocabularies += launch->vocabulary_only;
    for (int i = 0; i < SIM_MODELS; i++)
        for (size_t step = 0; step <= SIM_LARGER_SHAPES; step++)
            if (launch->options == model_spec_options(&host->models[i].spec, step))
                engine->model = &host->models[i];
    world.tally.smaller_loads += launch->options != &engine->model->spec.options;
    oracle_started(engine);
    if (launch->peering.urls) {
        oracle_split(engine);
        engine->room = launch->peering.room;
        sim_split_begin(engine);
    }
    sim_engine_enter(engine, PHASE_STARTING, pick(1, 5));
    promise(engine, launch->load_context);
    return engine;
}

void engine_load(struct engine *engine, int32_t context)
{
    sim_engine_enter(engine, PHASE_LOADING, pick(10, 500));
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
    else if (!engine->model)
        oracle_server_stopped(engine);
    sim_engine_enter(engine, PHASE_ENDING, pick(5, 300));
}

void engine_free(struct engine *engine)
{
    if (engine->phase < PHASE_FREEING || engine->users > 0)
        violation("freed in use", "the engine with pid %d", (int)engine->pid);
    engine->freed = true;
    if (engine->phase == PHASE_EXITED)
        engine->phase = PHASE_UNUSED;
}

static void fail(struct engine *engine, enum fault_kind kind, int64_t refused_bytes)
{
    bool killed = kind == FAULT_ENGINE && chance(2);
    host->oom_kills += killed && chance(4);
    world.tally.crashed += kind == FAULT_ENGINE;
    world.tally.allocations_refused += kind == FAULT_NO_ROOM;
    engine->failure = (struct engine_failure){
        .refused_bytes = refused_bytes, .on_device = kind == FAULT_NO_ROOM, .killed = killed};
    fault_set(&engine->failure.fault, kind, "simulated");
    sim_engine_enter(engine, PHASE_ENDING, pick(1, 50));
    sim_engine_report(engine, ENGINE_FAILED);
}

bool sim_engine_may_hold(const struct engine *engine, struct need actual)
{
    int64_t more_bytes = actual.device_bytes - engine->actual.device_bytes;
    struct need used = host_used();
    return used.device_bytes + more_bytes <= host->gtt_bytes &&
           need_total_bytes(used) + more_bytes <= RAM_BYTES;
}

static void load_more(struct engine *engine)
{
    /* A real engine stays a little under its plan. */
    int64_t percent = 95 * ++engine->load_steps / SIM_LOAD_STEPS;
    struct need next = {engine->promised.device_bytes / 100 * percent,
                        engine->promised.host_bytes / 100 * percent};
    next.host_bytes = MAX(next.host_bytes, engine->actual.host_bytes);
    int64_t more_bytes = next.device_bytes - engine->actual.device_bytes;
    if (!sim_engine_may_hold(engine, next) || chance(400)) {
        fail(engine, FAULT_NO_ROOM, chance(2) ? more_bytes : 0);
        return;
    }
    engine->actual = next;
    if (chance(300)) {
        fail(engine, chance(2) ? FAULT_ENGINE : FAULT_TIMEOUT, 0);
    } else if (engine->load_steps < SIM_LOAD_STEPS) {
        sim_engine_enter(engine, PHASE_LOADING, pick(10, 800));
    } else {
        engine->loaded.buffers.device_bytes = engine->actual.device_bytes;
        engine->last_used_ms =
            engine->owner->run.reshaped ? engine->owner->run.last_used_ms : world.now_ms;
        sim_engine_enter(engine, PHASE_READY, pick(1000, 1200000));
        sim_engine_report(engine, ENGINE_READY);
    }
}

static void lose_folder(struct engine *engine)
{
    engine->cut_off = true;
    engine->next_ms = world.now_ms + pick(1000, 1200000);
    sim_engine_report(engine, ENGINE_CUT_OFF);
}

void sim_engine_step(struct engine *engine)
{
    if (engine->split && !sim_split_step(engine))
        return;
    switch (engine->phase) {
    case PHASE_OPENING:
    case PHASE_LENDING:
        sim_server_step(engine);
        break;
    case PHASE_STARTING:
        engine->actual.host_bytes = 30 * MIB;
        sim_engine_enter(engine, engine->context ? PHASE_LOADING : PHASE_PLANNING,
                         pick(50, engine->context ? 400 : 10000));
        sim_engine_report(engine, ENGINE_STARTED);
        break;
    case PHASE_PLANNING:
        sim_engine_enter(engine, PHASE_PLANNED, CLOCK_NEVER);
        sim_engine_report(engine, ENGINE_PLANNED);
        break;
    case PHASE_LOADING:
        load_more(engine);
        break;
    case PHASE_READY:
        if (!engine->cut_off && !engine->vocabulary_only && chance(3))
            lose_folder(engine);
        else
            fail(engine, FAULT_ENGINE, 0);
        break;
    case PHASE_ENDING:
        engine->actual.host_bytes = 0;
        if (engine->loan)
            engine->loan->server = NULL;
        sim_engine_enter(engine, PHASE_FREEING, chance(3) ? pick(100, 2500) : 0);
        sim_engine_report(engine, ENGINE_EXITED);
        break;
    default:
        engine->actual.device_bytes = 0;
        sim_engine_enter(engine, engine->freed ? PHASE_UNUSED : PHASE_EXITED, CLOCK_NEVER);
    }
}
