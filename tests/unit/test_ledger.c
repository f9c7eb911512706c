/* States of the core that the simulation reaches seldom or never. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "admission/counter_thread.h"
#include "base/units.h"
#include "tests/support/sandbox.h"

struct engine {
    struct holder *owner;
};

static struct engine engines[PROCESSES_MAX];
static size_t engine_count;

struct engine *engine_start(const struct engine_launch *launch)
{
    assert_true(engine_count < PROCESSES_MAX);
    engines[engine_count].owner = launch->owner;
    return &engines[engine_count++];
}

void engine_load(struct engine *engine, int32_t context)
{
    (void)engine;
    (void)context;
}

void engine_shed(struct engine *engine)
{
    (void)engine;
}

void engine_stop(struct engine *engine, enum engine_stop_mode stop_mode)
{
    (void)engine;
    (void)stop_mode;
}

void engine_free(struct engine *engine)
{
    engine->owner = NULL;
}

struct model_spec *model_spec_ref(struct model_spec *spec)
{
    return spec;
}

void model_spec_unref(struct model_spec *spec)
{
    (void)spec;
}

static void ignore_request(struct core *core, struct request *request)
{
    (void)core;
    (void)request;
}

static void ignore_plan(struct core *core, const struct model *model)
{
    (void)core;
    (void)model;
}

static void ignore_leases(struct core *core)
{
    (void)core;
}

static const struct engine_device CPU = {.backend = ENGINE_BACKEND_CPU};

static struct core *create(const struct config *config, const struct readings *first)
{
    struct core_hooks hooks = {.request_changed = ignore_request,
                               .plan_changed = ignore_plan,
                               .leases_changed = ignore_leases};
    struct core *core = core_create(config, &CPU, first, &hooks, 0);
    assert_non_null(core);
    engine_count = 0;
    return core;
}

static struct mailbox mailbox;
static struct counter_thread *counters;
static struct sample sample;

/* Takes one with nothing late in it, which may take several tries on a busy machine. */
static void take_sample(struct core *core, int64_t now_ms)
{
    core_sample_begin(core, &sample);
    for (bool late = true; late;) {
        struct message message;
        counter_thread_take(counters, &sample);
        assert_int_equal(mailbox_receive(&mailbox, CLOCK_NEVER, &message, 1), 1);
        late = false;
        for (size_t i = 0; i < sample.process_count; i++)
            late |= sample.processes[i].late;
    }
    sample.readings = core->readings;
    core_sample_done(core, &sample, now_ms);
}

static void report_all(struct core *core, struct engine_report report)
{
    for (size_t i = 0; i < engine_count; i++)
        core_engine_report(core, engines[i].owner, &report, 0);
}

/* One more of each than there can be. */
static struct request loads[ENGINES_MAX + 1], loans[LENDERS_MAX + 1];

static void ask_for_load(struct core *core, size_t index)
{
    static const struct model_settings settings = {0};
    static struct model_spec specs[COUNT_OF(loads)];
    specs[index] = (struct model_spec){.key = index, .settings = &settings};
    (void)snprintf(specs[index].id, sizeof specs[index].id, "model%zu", index);
    loads[index] = (struct request){
        .ask = {.kind = REQUEST_LOAD, .spec = &specs[index]},
        .stored_plan.dry_run = {.steps = {{.context = 512, .total.host_bytes = GIB}},
                                .step_count = 1}};
    core_submit(core, &loads[index], 0);
}

static void ask_for_all(struct core *core)
{
    for (size_t i = 0; i < COUNT_OF(loads); i++)
        ask_for_load(core, i);
    for (size_t i = 0; i < COUNT_OF(loans); i++) {
        loans[i].ask =
            (struct admission_request){.kind = REQUEST_LEASE_CREATE,
                                       .lease = {.host_bytes = GIB, .ttl_ms = 1000, .rpc = true}};
        core_submit(core, &loans[i], 0);
    }
}

/* With the real counter thread. */
static void all_are_measured_and_all_end_at_once(void **state)
{
    (void)state;
    pid_t child = fork();
    if (child == 0)
        _exit(prctl(PR_SET_PDEATHSIG, SIGKILL) || pause());
    struct config config = {.probe_root = "",
                            .gpu = "",
                            .gpu_pool = "auto",
                            .lend_address = "127.0.0.1",
                            .memory_limit_bytes = PROCESSES_MAX * GIB * 2,
                            .release_timeout_ms = 1000};
    struct fault fault;
    assert_int_equal(mailbox_open(&mailbox, &fault), 0);
    counters = counter_thread_start(&config, &CPU, &mailbox, &sample.readings, &fault);
    assert_non_null(counters);
    struct core *core = create(&config, &READINGS_NONE);

    ask_for_all(core);
    take_sample(core, 0);
    /* As trees, which is how an external engine is measured. */
    report_all(core, (struct engine_report){ENGINE_STARTED, .pid = child, .keeper_pid = getpid()});
    take_sample(core, 0);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    assert_int_equal(loads[ENGINES_MAX].fault.kind, FAULT_QUEUE_FULL);
    assert_int_equal(loans[LENDERS_MAX].fault.kind, FAULT_QUEUE_FULL);
    assert_int_equal(sample.process_count, PROCESSES_MAX);
    for (size_t i = 0; i < PROCESSES_MAX; i++)
        assert_true(engines[i].owner->observed.host_bytes > 0);

    core_revoke(core, 0);
    take_sample(core, 0);
    report_all(core, (struct engine_report){.kind = ENGINE_EXITED});
    take_sample(core, config.release_timeout_ms);
    assert_int_equal(core->holder_count, 0);

    for (size_t i = 0; i < COUNT_OF(loads); i++)
        core_withdraw(core, &loads[i], 0);
    for (size_t i = 0; i < COUNT_OF(loans); i++)
        core_withdraw(core, &loans[i], 0);
    core_free(core);
    counter_thread_stop(counters);
    mailbox_close(&mailbox);
}

/* Each process that is asked about holds `held_bytes`. */
static void show(struct core *core, int64_t held_bytes, int64_t available_bytes)
{
    core_sample_begin(core, &sample);
    for (size_t i = 0; i < sample.process_count; i++) {
        sample.processes[i].found = true;
        sample.processes[i].usage = (struct process_usage){.host_bytes = held_bytes};
    }
    sample.readings = core->readings;
    sample.readings.host.available_bytes = available_bytes;
    core_sample_done(core, &sample, core->now_ms + 1);
}

static struct holder *start_load(struct core *core, size_t index, int64_t available_bytes)
{
    ask_for_load(core, index);
    show(core, 0, available_bytes);
    struct holder *holder = engines[index].owner;
    core_engine_report(core, holder, &(struct engine_report){ENGINE_STARTED, .pid = 1}, 0);
    return holder;
}

static void tell(struct core *core, struct holder *holder, struct engine_report report)
{
    core_engine_report(core, holder, &report, core->now_ms);
}

static void make_ready(struct core *core, struct holder *holder)
{
    static struct engine_model model;
    tell(core, holder, (struct engine_report){ENGINE_READY, .model = &model});
}

static void growth_that_the_counters_showed_first_is_not_memory_that_is_back(void **state)
{
    (void)state;
    struct config config = {.memory_limit_bytes = -1, .release_timeout_ms = 1000};
    struct readings first = READINGS_NONE;
    first.host.state = READING_OK;
    first.host.total_bytes = first.host.available_bytes = 10 * GIB;
    struct core *core = create(&config, &first);
    struct holder *leaving = start_load(core, 0, 10 * GIB);
    make_ready(core, leaving);
    show(core, GIB, 9 * GIB);
    struct engine_failure crash = {.fault.kind = FAULT_ENGINE};
    core_engine_report(core, leaving, &(struct engine_report){ENGINE_FAILED, .failure = &crash}, 0);
    core_engine_report(core, leaving, &(struct engine_report){.kind = ENGINE_EXITED}, 0);
    start_load(core, 1, 9 * GIB);

    show(core, 0, 8 * GIB);
    show(core, GIB, 8 * GIB);
    assert_non_null(engines[0].owner);
    show(core, GIB, 9 * GIB);
    assert_null(engines[0].owner);

    core_withdraw(core, &loads[0], 0);
    core_withdraw(core, &loads[1], 0);
    core_free(core);
}

/* Other programs take some of the room that the model gave up, so that all of it has to go. */
static void a_lease_is_not_refused_for_a_model_that_shrank_for_it(void **state)
{
    (void)state;
    struct config config = {.memory_limit_bytes = -1, .release_timeout_ms = 1000};
    struct readings first = READINGS_NONE;
    first.host.state = READING_OK;
    first.host.total_bytes = first.host.available_bytes = 10 * GIB;
    struct core *core = create(&config, &first);
    static const struct model_settings settings;
    static const struct engine_options smaller;
    struct model_spec spec = {.id = "model",
                              .settings = &settings,
                              .options = {.smaller_count = 1},
                              .smaller = &smaller,
                              .extra_limit_bytes = 10 * GIB};
    struct request load = {
        .ask = {.kind = REQUEST_LOAD, .spec = &spec},
        .stored_plan.dry_run = {.steps = {{.context = 1024, .total.host_bytes = 8 * GIB},
                                          {.context = 512, .total.host_bytes = 4 * GIB}},
                                .step_count = 2}};
    core_submit(core, &load, core->now_ms);
    show(core, 0, 10 * GIB);
    make_ready(core, engines[0].owner);
    core_withdraw(core, &load, core->now_ms);

    struct request lease = {
        .ask = {.kind = REQUEST_LEASE_CREATE, .lease = {.host_bytes = 5 * GIB, .ttl_ms = 60000}}};
    core_submit(core, &lease, core->now_ms);
    show(core, 0, 10 * GIB);
    show(core, 0, 8 * GIB);
    tell(core, engines[0].owner, (struct engine_report){.kind = ENGINE_EXITED});
    for (int i = 0; i < 3; i++)
        show(core, 0, 8 * GIB);
    assert_int_equal(engine_count, 2);
    assert_int_not_equal(lease.state, TICKET_FAILED);

    make_ready(core, engines[1].owner);
    for (int i = 0; i < 3; i++)
        show(core, 0, 8 * GIB);
    tell(core, engines[1].owner, (struct engine_report){.kind = ENGINE_EXITED});
    show(core, 0, 8 * GIB);
    assert_int_equal(lease.state, TICKET_DONE);

    core_withdraw(core, &lease, core->now_ms);
    core_free(core);
}

static const struct model_settings PLAIN_SETTINGS;
static struct model_spec raised_spec = {.id = "model", .settings = &PLAIN_SETTINGS};

/* The dry run said 1 GiB, and a peak has added 4 GiB. */
static struct core *ask_for_raised(struct core *core, struct request *load, int64_t room_bytes)
{
    static const struct config config = {.memory_limit_bytes = -1, .release_timeout_ms = 1000};
    struct readings first = READINGS_NONE;
    first.host.state = READING_OK;
    first.host.total_bytes = first.host.available_bytes = 10 * GIB;
    core = core ? core : create(&config, &first);
    *load = (struct request){
        .ask = {.kind = REQUEST_LOAD, .spec = &raised_spec},
        .stored_plan = {
            .dry_run = {.steps = {{.context = 512, .total.host_bytes = GIB}}, .step_count = 1},
            .raise.host_bytes = 4 * GIB}};
    core_submit(core, load, core->now_ms);
    show(core, 0, room_bytes);
    return core;
}

static int64_t raise_after_a_peak_of(int64_t peak_bytes)
{
    struct request load;
    struct core *core = ask_for_raised(NULL, &load, 10 * GIB);
    struct holder *holder = engines[0].owner;
    const struct model *model = holder->run.model;
    make_ready(core, holder);
    core_withdraw(core, &load, core->now_ms);
    holder->peak.host_bytes = peak_bytes;
    core_close(core, core->now_ms);
    core_revoke(core, core->now_ms);
    tell(core, holder, (struct engine_report){.kind = ENGINE_EXITED});
    int64_t raise_bytes = model->plan.raise.host_bytes;
    core_free(core);
    return raise_bytes;
}

static void a_raise_decays_as_far_as_a_later_peak_allows(void **state)
{
    (void)state;
    assert_int_equal(raise_after_a_peak_of(GIB), 2 * GIB);
    assert_int_equal(raise_after_a_peak_of(4 * GIB), 3 * GIB + 4 * GIB / 32);
    assert_int_equal(raise_after_a_peak_of(5 * GIB - MIB), 4 * GIB);
}

static void a_raise_that_keeps_its_model_out_is_named_and_decays(void **state)
{
    (void)state;
    const struct {
        int64_t later_minutes, room_bytes;
        const char *words;
    } refusals[] = {
        {0, GIB / 2, "4.00 GiB of it"},
        {60, GIB / 2, "4.00 GiB of it"}, /* which is not the cause */
        {0, 2 * GIB, "4.00 GiB of it"},
        {9, 2 * GIB, "4.00 GiB of it"},
        {1, 2 * GIB, "4.00 GiB of it"},
        {0, 2 * GIB, "2.00 GiB of it"},
        {10, 2 * GIB, "2.00 GiB of it"},
    };
    struct request load;
    struct core *core = NULL;
    for (size_t i = 0; i < COUNT_OF(refusals); i++) {
        if (core)
            core->now_ms += refusals[i].later_minutes * 60000;
        core = ask_for_raised(core, &load, refusals[i].room_bytes);
        assert_int_equal(load.fault.kind, FAULT_NO_ROOM);
        assert_non_null(strstr(load.fault.message, refusals[i].words));
        core_withdraw(core, &load, core->now_ms);
    }
    ask_for_raised(core, &load, 2 * GIB);
    assert_int_equal(engine_count, 1);
    core_withdraw(core, &load, core->now_ms);
    core_free(core);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_are_measured_and_all_end_at_once),
        cmocka_unit_test(growth_that_the_counters_showed_first_is_not_memory_that_is_back),
        cmocka_unit_test(a_lease_is_not_refused_for_a_model_that_shrank_for_it),
        cmocka_unit_test(a_raise_decays_as_far_as_a_later_peak_allows),
        cmocka_unit_test(a_raise_that_keeps_its_model_out_is_named_and_decays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
