#include "engine/builtin/supervisor.h"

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
#include "engine/builtin/stream.h"
#include "engine/process/child.h"

enum {
    IDLE_WORKING_GAP_MS = 1500,
    /* Compiling shaders looks the same as spinning for ever, so it gets this many timeouts. */
    BUSY_TIMEOUTS = 4,
};

/* No sound header makes a dry run ask for this much at once. */
#define ABSURD_BYTES GIB

struct builtin_engine {
    struct engine engine;
    int submit_fd;

    /* The supervising thread's. */
    struct child child;
    struct borrowing *borrowing; /* NULL without peers */
    enum engine_phase phase;
    bool reading, saving;
    int64_t advanced_ms, deadline_ms;
};

static void report(struct builtin_engine *builtin, struct engine_report news)
{
    news.pid = builtin->child.pid;
    engine_report(&builtin->engine, news);
}

static int64_t timeout_ms(const struct builtin_engine *builtin)
{
    return builtin->phase == PHASE_READY ? builtin->engine.launch.decode_timeout_ms
                                         : builtin->engine.launch.load_timeout_ms;
}

static void note_advance(struct builtin_engine *builtin)
{
    builtin->advanced_ms = clock_now_ms();
    if (builtin->phase == PHASE_PLANNED)
        builtin->deadline_ms = CLOCK_NEVER;
    else if (builtin->phase == PHASE_READY)
        builtin->deadline_ms = builtin->advanced_ms + MAX(timeout_ms(builtin), IDLE_WORKING_GAP_MS);
    else
        builtin->deadline_ms = builtin->advanced_ms + timeout_ms(builtin);
}

static void note_busy(struct builtin_engine *builtin)
{
    int64_t latest_ms = builtin->advanced_ms + BUSY_TIMEOUTS * timeout_ms(builtin);
    int64_t extended_ms = MIN(latest_ms, clock_now_ms() + timeout_ms(builtin));
    builtin->deadline_ms = MAX(builtin->deadline_ms, extended_ms);
}

static void enter(struct builtin_engine *builtin, enum engine_phase phase)
{
    builtin->phase = phase;
    builtin->reading = false;
    builtin->child.clues = (struct log_clues){0};
    note_advance(builtin);
}

/* Reports builtin->engine.failure, unless the engine's end is already known or wanted. */
static void fail(struct builtin_engine *builtin)
{
    if (builtin->phase != PHASE_ENDING && !builtin->engine.stop_wanted) {
        if (!builtin->engine.failure.peer)
            log_clues_explain(&builtin->child.clues, &builtin->engine.failure);
        borrow_blame(builtin->borrowing, &builtin->child.clues, &builtin->engine.failure);
        /* Whoever is refused finds nothing of theirs left on the peers. */
        if (builtin->engine.failure.figures)
            borrow_close(&builtin->borrowing);
        report(builtin,
               (struct engine_report){.kind = ENGINE_FAILED, .failure = &builtin->engine.failure});
    }
    builtin->phase = PHASE_ENDING;
    builtin->deadline_ms = CLOCK_NEVER;
}

static void kill_and_fail(struct builtin_engine *builtin, const struct fault *fault)
{
    child_kill(&builtin->child);
    if (builtin->phase != PHASE_ENDING)
        builtin->engine.failure.fault = *fault;
    fail(builtin);
}

/* Takes the result of a call that fills builtin->engine.failure. */
static bool peers_agree(struct builtin_engine *builtin, int result)
{
    if (result < 0) {
        child_kill(&builtin->child);
        fail(builtin);
    }
    return result == 0;
}

static void take_model(struct builtin_engine *builtin, const struct engine_model *model)
{
    builtin->engine.model = *model;
    borrow_loaded(builtin->borrowing, &builtin->engine.plan);
    enter(builtin, PHASE_READY);
    report(builtin, (struct engine_report){.kind = ENGINE_READY, .model = &builtin->engine.model});
}

static void take_saving(struct builtin_engine *builtin)
{
    if (builtin->saving || builtin->deadline_ms == CLOCK_NEVER)
        return;
    builtin->saving = true;
    builtin->deadline_ms = clock_now_ms() + builtin->engine.launch.options->saving.timeout_ms;
    report(builtin, (struct engine_report){.kind = ENGINE_SAVING});
}

static void take_message(struct builtin_engine *builtin, const struct control_message *message)
{
    enum control_kind kind = message->kind;
    if (builtin->phase == PHASE_ENDING) {
        if (kind == CONTROL_SAVING)
            take_saving(builtin);
    } else if (kind == CONTROL_WORKING) {
        note_advance(builtin);
    } else if (kind == CONTROL_BUSY) {
        note_busy(builtin);
    } else if (kind == CONTROL_CUT_OFF) {
        report(builtin, (struct engine_report){.kind = ENGINE_CUT_OFF});
    } else if (kind == CONTROL_READING) {
        builtin->reading = true;
    } else if (kind == CONTROL_PLAN && builtin->phase == PHASE_PLANNING) {
        builtin->engine.plan = message->plan;
        enter(builtin, PHASE_PLANNED);
        if (peers_agree(builtin, borrow_grow(builtin->borrowing, &builtin->engine.plan, false,
                                             &builtin->engine.failure)))
            report(builtin,
                   (struct engine_report){.kind = ENGINE_PLANNED, .plan = &builtin->engine.plan});
    } else if (kind == CONTROL_PROGRESS && builtin->phase == PHASE_LOADING) {
        note_advance(builtin);
        report(builtin,
               (struct engine_report){.kind = ENGINE_PROGRESS, .progress = message->progress});
    } else if (kind == CONTROL_READY && builtin->phase == PHASE_LOADING) {
        take_model(builtin, &message->model);
    } else {
        struct fault fault;
        fault_set(&fault, FAULT_ENGINE, "the engine sent a message out of turn");
        kill_and_fail(builtin, &fault);
    }
}

static void take_wishes(struct builtin_engine *builtin)
{
    struct child *child = &builtin->child;
    if (builtin->engine.stop_wanted && builtin->phase != PHASE_ENDING) {
        if (builtin->phase == PHASE_READY)
            child_send(child, &(struct control_message){.kind = CONTROL_STOP,
                                                        .stop_mode = builtin->engine.stop_mode});
        else
            child_kill(child);
        builtin->phase = PHASE_ENDING;
        builtin->deadline_ms = clock_now_ms() + builtin->engine.launch.stop_timeout_ms;
    }
    if (builtin->phase == PHASE_PLANNED && builtin->engine.wanted_context &&
        peers_agree(builtin, borrow_grow(builtin->borrowing, &builtin->engine.plan, true,
                                         &builtin->engine.failure))) {
        child_send(child, &(struct control_message){.kind = CONTROL_LOAD,
                                                    .context = builtin->engine.wanted_context});
        enter(builtin, PHASE_LOADING);
    }
    if (atomic_exchange(&builtin->engine.shed_wanted, false) && builtin->phase == PHASE_READY)
        child_send(child, &(struct control_message){.kind = CONTROL_SHED});
}

static void take_lateness(struct builtin_engine *builtin)
{
    struct fault fault;
    double idle_s = (double)(clock_now_ms() - builtin->advanced_ms) / 1000;
    if (builtin->saving)
        log_warn("%s: save_timeout ran out; what is not saved yet will be prefilled again",
                 builtin->engine.name);
    if (builtin->phase == PHASE_READY)
        fault_set(&fault, FAULT_ENGINE, "the engine hung for %.1f s and was killed", idle_s);
    else
        fault_set(&fault, FAULT_TIMEOUT, "the load made no progress for %.1f s and was killed",
                  idle_s);
    kill_and_fail(builtin, &fault);
}

/* libllama asserts much of what it expects of a file, instead of returning an error. */
static bool choked_on_file(const struct builtin_engine *builtin, int signal)
{
    const struct log_clues *clues = &builtin->child.clues;
    bool crashed = signal == SIGABRT || signal == SIGSEGV || signal == SIGFPE;
    bool starved = clues->no_room && clues->refused_bytes < ABSURD_BYTES;
    return builtin->reading && crashed && !starved && !clues->on_device && !clues->gpu_fault &&
           !clues->no_code;
}

static void take_exit(struct builtin_engine *builtin)
{
    if (builtin->phase == PHASE_ENDING)
        return;
    struct fault *fault = &builtin->engine.failure.fault;
    int status = builtin->child.wait_status;
    int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    builtin->engine.failure.killed = signal == SIGKILL;
    child_describe_exit(&builtin->child, fault);
    if (choked_on_file(builtin, signal))
        fault_set(fault, FAULT_BAD_FILE, "%s is damaged or unsupported: %s while reading it",
                  engine_file_path(&builtin->engine.launch.options->files, ENGINE_FILE_WEIGHTS),
                  fault->message);
    fail(builtin);
}

static void watch(struct builtin_engine *builtin)
{
    for (;;) {
        struct control_message message;
        eventfd_t wakes = 0;
        take_wishes(builtin);
        int64_t renewal_ms = CLOCK_NEVER;
        /* One that is asked to stop still needs its peers, to save its conversations. */
        if (!builtin->child.ending_since_ms &&
            peers_agree(builtin, borrow_renew(builtin->borrowing, &builtin->engine.failure)))
            renewal_ms = borrow_due_ms(builtin->borrowing);
        switch (child_wait(&builtin->child, builtin->engine.wake_fd,
                           MIN(builtin->deadline_ms, renewal_ms), &message)) {
        case CHILD_MESSAGE:
            take_message(builtin, &message);
            break;
        case CHILD_WOKEN:
            eventfd_read(builtin->engine.wake_fd, &wakes);
            break;
        case CHILD_LATE:
            /* A peer that compiles shaders looks like silence from here. */
            if (builtin->borrowing && builtin->phase != PHASE_ENDING)
                note_busy(builtin);
            if (clock_now_ms() >= builtin->deadline_ms)
                take_lateness(builtin);
            break;
        case CHILD_FAILED:
            kill_and_fail(builtin, &message.failed);
            break;
        case CHILD_EXITED:
            take_exit(builtin);
            return;
        }
    }
}

static int start_process(struct builtin_engine *builtin, struct fault *fault)
{
    int submit_fds[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, submit_fds) < 0)
        return fault_set(fault, FAULT_ENGINE, "cannot open a socket to roomd-engine: %m");
    builtin->submit_fd = submit_fds[0];
    int result = child_start(&builtin->child, builtin->engine.name,
                             builtin->engine.launch.environment, submit_fds[1], fault);
    close(submit_fds[1]);
    return result;
}

static void supervise(struct builtin_engine *builtin)
{
    const struct engine_launch *launch = &builtin->engine.launch;
    struct engine_options options = *launch->options;
    if (borrow_open(launch, &builtin->engine.stop_wanted, &builtin->borrowing, &options.split,
                    &builtin->engine.failure) < 0 ||
        start_process(builtin, &builtin->engine.failure.fault) < 0) {
        fail(builtin);
    } else {
        enum control_kind kind = launch->vocabulary_only ? CONTROL_OPEN_VOCABULARY : CONTROL_OPEN;
        child_send(&builtin->child, &(struct control_message){.kind = kind,
                                                              .context = launch->load_context,
                                                              .options = options});
        enter(builtin, launch->load_context ? PHASE_LOADING : PHASE_PLANNING);
        report(builtin, (struct engine_report){.kind = ENGINE_STARTED});
        watch(builtin);
        child_close(&builtin->child);
    }
    borrow_close(&builtin->borrowing);
}

static struct engine *create(void)
{
    struct builtin_engine *builtin = calloc(1, sizeof *builtin);
    if (!builtin)
        return NULL;
    builtin->submit_fd = -1;
    return &builtin->engine;
}

static void run(struct engine *engine, struct engine_report *exited)
{
    struct builtin_engine *builtin = (struct builtin_engine *)engine;
    supervise(builtin);
    exited->pid = builtin->child.pid;
    exited->peak_rss_bytes = builtin->child.peak_rss_bytes;
}

static void destroy(struct engine *engine)
{
    fd_close(&((struct builtin_engine *)engine)->submit_fd);
    free(engine);
}

static struct engine_stream *open_stream(struct engine *engine, const struct engine_job *job,
                                         struct fault *fault)
{
    return engine_stream_through(((struct builtin_engine *)engine)->submit_fd, job, fault);
}

const struct engine_ops BUILTIN_ENGINE = {
    .create = create,
    .run = run,
    .destroy = destroy,
    .open_stream = open_stream,
};
