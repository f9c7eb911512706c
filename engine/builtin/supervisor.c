/* A built-in engine's supervising thread: starts the process, holds it to its deadlines, and
 * reports. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/units.h"
#include "engine/builtin/peers/borrow.h"
#include "engine/process/engine_ops.h"

enum {
    IDLE_WORKING_GAP_MS = 1500,
    /* Compiling shaders looks the same as spinning for ever, so it gets this many timeouts. */
    BUSY_TIMEOUTS = 4,
};

/* No sound header makes a dry run ask for this much at once. */
#define ABSURD_BYTES GIB

static void report(struct engine *engine, struct engine_report news)
{
    news.pid = engine->child.pid;
    engine_report(engine, news);
}

static int64_t timeout_ms(const struct engine *engine)
{
    return engine->phase == PHASE_READY ? engine->launch.decode_timeout_ms
                                        : engine->launch.load_timeout_ms;
}

static void note_advance(struct engine *engine)
{
    engine->advanced_ms = clock_now_ms();
    if (engine->phase == PHASE_PLANNED)
        engine->deadline_ms = CLOCK_NEVER;
    else if (engine->phase == PHASE_READY)
        engine->deadline_ms = engine->advanced_ms + MAX(timeout_ms(engine), IDLE_WORKING_GAP_MS);
    else
        engine->deadline_ms = engine->advanced_ms + timeout_ms(engine);
}

static void note_busy(struct engine *engine)
{
    int64_t latest_ms = engine->advanced_ms + BUSY_TIMEOUTS * timeout_ms(engine);
    int64_t extended_ms = MIN(latest_ms, clock_now_ms() + timeout_ms(engine));
    engine->deadline_ms = MAX(engine->deadline_ms, extended_ms);
}

static void enter(struct engine *engine, enum engine_phase phase)
{
    engine->phase = phase;
    engine->reading = false;
    engine->child.clues = (struct log_clues){0};
    note_advance(engine);
}

/* Reports engine->failure, unless the engine's end is already known or wanted. */
static void fail(struct engine *engine)
{
    if (engine->phase != PHASE_ENDING && !engine->stop_wanted) {
        if (!engine->failure.peer)
            log_clues_explain(&engine->child.clues, &engine->failure);
        borrow_blame(engine->borrowing, &engine->child.clues, &engine->failure);
        /* Whoever is refused finds nothing of theirs left on the peers. */
        if (engine->failure.figures)
            borrow_close(&engine->borrowing);
        report(engine, (struct engine_report){.kind = ENGINE_FAILED, .failure = &engine->failure});
    }
    engine->phase = PHASE_ENDING;
    engine->deadline_ms = CLOCK_NEVER;
}

static void kill_and_fail(struct engine *engine, const struct fault *fault)
{
    child_kill(&engine->child);
    if (engine->phase != PHASE_ENDING)
        engine->failure.fault = *fault;
    fail(engine);
}

/* Takes the result of a call that fills engine->failure. */
static bool peers_agree(struct engine *engine, int result)
{
    if (result < 0) {
        child_kill(&engine->child);
        fail(engine);
    }
    return result == 0;
}

static void take_model(struct engine *engine, const struct engine_model *model)
{
    struct engine_model *kept = &engine->model;
    *kept = *model;
    kept->chat_template = strdup(model->chat_template);
    kept->tool_template = strdup(model->tool_template);
    kept->bos_token = strdup(model->bos_token);
    kept->eos_token = strdup(model->eos_token);
    if (!kept->chat_template || !kept->tool_template || !kept->bos_token || !kept->eos_token) {
        struct fault fault;
        fault_no_memory(&fault);
        kill_and_fail(engine, &fault);
        return;
    }
    borrow_loaded(engine->borrowing, &engine->plan);
    enter(engine, PHASE_READY);
    report(engine, (struct engine_report){.kind = ENGINE_READY, .model = kept});
}

static void take_saving(struct engine *engine)
{
    if (engine->saving || engine->deadline_ms == CLOCK_NEVER)
        return;
    engine->saving = true;
    engine->deadline_ms = clock_now_ms() + engine->launch.options->saving.timeout_ms;
    report(engine, (struct engine_report){.kind = ENGINE_SAVING});
}

static void take_message(struct engine *engine, const struct control_message *message)
{
    enum control_kind kind = message->kind;
    if (engine->phase == PHASE_ENDING) {
        if (kind == CONTROL_SAVING)
            take_saving(engine);
    } else if (kind == CONTROL_WORKING) {
        note_advance(engine);
    } else if (kind == CONTROL_BUSY) {
        note_busy(engine);
    } else if (kind == CONTROL_READING) {
        engine->reading = true;
    } else if (kind == CONTROL_PLAN && engine->phase == PHASE_PLANNING) {
        engine->plan = message->plan;
        enter(engine, PHASE_PLANNED);
        if (peers_agree(engine,
                        borrow_grow(engine->borrowing, &engine->plan, false, &engine->failure)))
            report(engine, (struct engine_report){.kind = ENGINE_PLANNED, .plan = &engine->plan});
    } else if (kind == CONTROL_PROGRESS && engine->phase == PHASE_LOADING) {
        note_advance(engine);
        report(engine,
               (struct engine_report){.kind = ENGINE_PROGRESS, .progress = message->progress});
    } else if (kind == CONTROL_READY && engine->phase == PHASE_LOADING) {
        take_model(engine, &message->model);
    } else {
        struct fault fault;
        fault_set(&fault, FAULT_ENGINE, "the engine sent a message out of turn");
        kill_and_fail(engine, &fault);
    }
}

static void take_wishes(struct engine *engine)
{
    struct child *child = &engine->child;
    if (engine->stop_wanted && engine->phase != PHASE_ENDING) {
        if (engine->phase == PHASE_READY)
            child_send(child, &(struct control_message){.kind = CONTROL_STOP,
                                                        .stop_mode = engine->stop_mode});
        else
            child_kill(child);
        engine->phase = PHASE_ENDING;
        engine->deadline_ms = clock_now_ms() + engine->launch.stop_timeout_ms;
    }
    if (engine->phase == PHASE_PLANNED && engine->wanted_context &&
        peers_agree(engine,
                    borrow_grow(engine->borrowing, &engine->plan, true, &engine->failure))) {
        child_send(child, &(struct control_message){.kind = CONTROL_LOAD,
                                                    .context = engine->wanted_context});
        enter(engine, PHASE_LOADING);
    }
    if (atomic_exchange(&engine->shed_wanted, false) && engine->phase == PHASE_READY)
        child_send(child, &(struct control_message){.kind = CONTROL_SHED});
}

static void take_lateness(struct engine *engine)
{
    struct fault fault;
    double idle_s = (double)(clock_now_ms() - engine->advanced_ms) / 1000;
    if (engine->saving)
        log_warn("%s: save_timeout ran out; what is not saved yet will be prefilled again",
                 engine->name);
    if (engine->phase == PHASE_READY)
        fault_set(&fault, FAULT_ENGINE, "the engine hung for %.1f s and was killed", idle_s);
    else
        fault_set(&fault, FAULT_TIMEOUT, "the load made no progress for %.1f s and was killed",
                  idle_s);
    kill_and_fail(engine, &fault);
}

/* libllama asserts much of what it expects of a file, instead of returning an error. */
static bool choked_on_file(const struct engine *engine, int signal)
{
    const struct log_clues *clues = &engine->child.clues;
    bool crashed = signal == SIGABRT || signal == SIGSEGV || signal == SIGFPE;
    bool starved = clues->no_room && clues->refused_bytes < ABSURD_BYTES;
    return engine->reading && crashed && !starved && !clues->on_device && !clues->gpu_fault &&
           !clues->no_code;
}

static void take_exit(struct engine *engine)
{
    if (engine->phase == PHASE_ENDING)
        return;
    struct fault *fault = &engine->failure.fault;
    int status = engine->child.wait_status;
    int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    engine->failure.killed = signal == SIGKILL;
    log_clues_describe_exit(status, fault);
    if (choked_on_file(engine, signal))
        fault_set(fault, FAULT_BAD_FILE, "%s is damaged or unsupported: %s while reading it",
                  engine->launch.options->path, fault->message);
    fail(engine);
}

static void watch(struct engine *engine)
{
    for (;;) {
        struct control_message message;
        eventfd_t wakes = 0;
        take_wishes(engine);
        int64_t renewal_ms = CLOCK_NEVER;
        /* One that is asked to stop still needs its peers, to save its conversations. */
        if (!engine->child.ending_since_ms &&
            peers_agree(engine, borrow_renew(engine->borrowing, &engine->failure)))
            renewal_ms = borrow_due_ms(engine->borrowing);
        switch (child_wait(&engine->child, engine->wake_fd, MIN(engine->deadline_ms, renewal_ms),
                           &message)) {
        case CHILD_MESSAGE:
            take_message(engine, &message);
            break;
        case CHILD_WOKEN:
            eventfd_read(engine->wake_fd, &wakes);
            break;
        case CHILD_LATE:
            /* A peer that compiles shaders looks like silence from here. */
            if (engine->borrowing && engine->phase != PHASE_ENDING)
                note_busy(engine);
            if (clock_now_ms() >= engine->deadline_ms)
                take_lateness(engine);
            break;
        case CHILD_FAILED:
            kill_and_fail(engine, &message.failed);
            break;
        case CHILD_EXITED:
            take_exit(engine);
            return;
        }
    }
}

static int start_process(struct engine *engine, struct fault *fault)
{
    int submit_fds[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, submit_fds) < 0)
        return fault_set(fault, FAULT_ENGINE, "cannot open a socket to roomd-engine: %m");
    engine->submit_fd = submit_fds[0];
    int result =
        child_start(&engine->child, engine->name, engine->launch.environment, submit_fds[1], fault);
    close(submit_fds[1]);
    return result;
}

void supervisor_run(struct engine *engine)
{
    const struct engine_launch *launch = &engine->launch;
    struct engine_options options = *launch->options;
    if (borrow_open(launch, &engine->stop_wanted, &engine->borrowing, &options.split,
                    &engine->failure) < 0 ||
        start_process(engine, &engine->failure.fault) < 0) {
        fail(engine);
    } else {
        child_send(&engine->child, &(struct control_message){.kind = CONTROL_OPEN,
                                                             .context = launch->load_context,
                                                             .options = options});
        enter(engine, launch->load_context ? PHASE_LOADING : PHASE_PLANNING);
        report(engine, (struct engine_report){.kind = ENGINE_STARTED});
        watch(engine);
        child_close(&engine->child);
    }
    borrow_close(&engine->borrowing);
}
