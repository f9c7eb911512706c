/* One inference request from its body to its last byte: ticket, job, events, answer. */
#include <pthread.h>
#include <stdlib.h>

#include "base/clock.h"
#include "server/api/dialect.h"
#include "server/api/handlers.h"
#include "server/api/job.h"
#include "server/api/proxy/proxy.h"
#include "server/http/traffic.h"

enum {
    VERDICT_WAIT_MS = 10000, /* for admission to say why an engine went away */
    EVENTS_PER_TURN = 64,    /* between looks at the client and the ticket */
    LARGE_REQUEST_BYTES = 1 << 20,
};

enum stage {
    STAGE_TICKET,  /* waiting for room, or for the load */
    STAGE_JOB,     /* the engine has the job */
    STAGE_VERDICT, /* the engine went away */
    STAGE_DONE,
    STAGE_FAILED,
    STAGE_ABANDONED, /* the client left */
};

struct run {
    struct exchange *exchange;
    const struct dialect *dialect;
    struct inference request;
    struct model_spec *spec;
    struct ticket *ticket;
    struct job job;
    struct answer answer;
    struct problem problem;
    enum stage stage;
    int64_t verdict_deadline_ms;
    int64_t first_token_ms; /* since the request arrived, or -1 */
    bool admitted, accepted, retried, begun;
    bool events_ready; /* the job may have events that its descriptor does not show */
};

static bool is_over(const struct run *run)
{
    return run->stage >= STAGE_DONE;
}

static void let_go(struct run *run)
{
    engine_stream_close(run->job.stream);
    run->job.stream = NULL;
    ticket_close(run->ticket);
    run->ticket = NULL;
}

/* The model is free from here on, however slowly the client reads. */
static void end(struct run *run, enum stage stage)
{
    let_go(run);
    run->stage = stage;
}

static void count(const struct run *run)
{
    enum traffic_outcome cut_short =
        run->stage == STAGE_FAILED ? TRAFFIC_FAILED : TRAFFIC_CANCELLED;
    traffic_count_run(&(struct traffic_run){
        .model = run->spec->id,
        .outcome = run->stage == STAGE_DONE ? TRAFFIC_DONE : cut_short,
        .prompt_tokens = run->answer.prompt_tokens,
        .cached_tokens = run->answer.cached_tokens,
        .generated_tokens = run->answer.generated_tokens,
        .first_token_ms = run->first_token_ms,
        .duration_ms = clock_now_ms() - run->exchange->started_ms,
    });
}

static void free_run(void *owner)
{
    struct run *run = owner;
    if (run->spec && run->request.job.task != ENGINE_TASK_COUNT_TOKENS)
        count(run);
    let_go(run);
    answer_free(&run->answer);
    job_free(&run->job);
    inference_free(&run->request);
    problem_clear(&run->problem);
    model_spec_unref(run->spec);
    free(run);
}

static void open_ticket(struct run *run)
{
    struct admission_request use = {.kind = REQUEST_USE, .spec = run->spec};
    run->ticket = ticket_open(run->exchange->admission, &use, &run->problem.fault);
    run->stage = run->ticket ? STAGE_TICKET : STAGE_FAILED;
}

static void await_verdict(struct run *run)
{
    run->stage = STAGE_VERDICT;
    run->verdict_deadline_ms = clock_now_ms() + VERDICT_WAIT_MS;
}

static void on_ticket_failed(struct run *run)
{
    bool was_granted = ticket_engine(run->ticket) != NULL;
    problem_clear(&run->problem);
    explain_ticket(run->ticket, &run->problem);
    end(run, STAGE_FAILED);
    /* The engine had died before it saw this request, so a fresh one can still serve it. */
    if (was_granted && !run->accepted && !run->retried && run->problem.fault.kind == FAULT_ENGINE) {
        run->retried = true;
        problem_clear(&run->problem);
        job_free(&run->job);
        open_ticket(run);
    }
}

/* Rendering can take tens of times a request's size for a moment, so large ones take turns. */
static int start_job(struct run *run)
{
    static pthread_mutex_t large_turn = PTHREAD_MUTEX_INITIALIZER;
    bool large = run->exchange->charged_bytes > LARGE_REQUEST_BYTES;
    if (large)
        pthread_mutex_lock(&large_turn);
    int result = job_start(&run->job, &run->request, run->spec, run->ticket, &run->problem.fault);
    if (large)
        pthread_mutex_unlock(&large_turn);
    return result;
}

static void check_ticket(struct run *run)
{
    enum ticket_state state = ticket_state(run->ticket);
    if (state == TICKET_FAILED) {
        on_ticket_failed(run);
        return;
    }
    run->admitted |= state != TICKET_WAITING;
    if (state != TICKET_GRANTED || run->stage != STAGE_TICKET)
        return;
    run->stage = STAGE_JOB;
    if (start_job(run) == 0)
        run->events_ready = true;
    else if (run->problem.fault.kind == FAULT_ENGINE)
        await_verdict(run);
    else
        end(run, STAGE_FAILED);
}

static void on_job_failed(struct run *run, const struct engine_event *event)
{
    struct problem *problem = &run->problem;
    problem->fault = event->failed;
    if (event->failed.kind == FAULT_TOO_LONG) {
        COPY_TEXT(problem->fault.param, run->request.messages ? "messages" : event->failed.param);
        problem->figures = cJSON_CreateObject();
        cJSON_AddNumberToObject(problem->figures, "prompt_tokens", event->prompt_tokens);
        cJSON_AddNumberToObject(problem->figures, "context_length",
                                ticket_model(run->ticket)->context);
    }
    end(run, STAGE_FAILED);
}

static void on_event(struct run *run, const struct engine_event *event, struct buf *out)
{
    if (event->kind == ENGINE_EVENT_TEXT && run->first_token_ms < 0)
        run->first_token_ms = clock_now_ms() - run->exchange->started_ms;
    if (event->kind == ENGINE_EVENT_ACCEPTED) {
        run->accepted = true;
        run->answer.prompt_tokens = event->prompt_tokens;
    } else if (event->kind == ENGINE_EVENT_DONE) {
        end(run, STAGE_DONE);
    } else if (event->kind == ENGINE_EVENT_FAILED) {
        on_job_failed(run, event);
    } else if (answer_add(&run->answer, event, run->job.rules, out, &run->problem.fault) < 0) {
        end(run, STAGE_FAILED);
    }
}

static void read_events(struct run *run, struct buf *out)
{
    run->events_ready = true;
    for (int i = 0; i < EVENTS_PER_TURN && run->stage == STAGE_JOB; i++) {
        struct engine_event event;
        enum engine_stream_status status = engine_stream_next(run->job.stream, &event);
        if (status == ENGINE_STREAM_LOST)
            await_verdict(run);
        if (status != ENGINE_STREAM_EVENT) {
            run->events_ready = false;
            return;
        }
        on_event(run, &event, out);
        /* A stream's status line goes out before its first part. */
        if (event.kind == ENGINE_EVENT_ACCEPTED)
            return;
    }
}

/* Waits until something happens or the deadline passes, and handles it. */
static void turn(struct run *run, int64_t deadline_ms, struct buf *out)
{
    struct pollfd fds[] = {{.fd = ticket_fd(run->ticket), .events = POLLIN}, {.fd = -1}};
    if (run->stage == STAGE_JOB) {
        engine_stream_pollfd(run->job.stream, &fds[1]);
        deadline_ms = run->events_ready ? 0 : deadline_ms;
    } else if (run->stage == STAGE_VERDICT) {
        deadline_ms = MIN(deadline_ms, run->verdict_deadline_ms);
    }
    if (!exchange_wait(run->exchange, fds, COUNT_OF(fds), deadline_ms)) {
        end(run, STAGE_ABANDONED);
        return;
    }
    /* What the engine has already said comes first: it may be the whole answer. */
    if (run->stage == STAGE_JOB && (run->events_ready || fds[1].revents))
        read_events(run, out);
    if (is_over(run) || (run->stage == STAGE_JOB && run->events_ready))
        return;
    if (fds[0].revents)
        check_ticket(run);
    if (run->stage == STAGE_VERDICT && clock_now_ms() >= run->verdict_deadline_ms) {
        fault_set(&run->problem.fault, FAULT_ENGINE, "the engine of '%s' dropped the request",
                  run->spec->id);
        end(run, STAGE_FAILED);
    }
}

static bool fill_stream(void *owner, struct buf *out)
{
    struct run *run = owner;
    const struct dialect *dialect = run->dialect;
    int64_t heartbeat_ms = clock_now_ms() + run->exchange->setup->config->heartbeat_ms;
    if (!run->begun && dialect->begin)
        dialect->begin(&run->answer, out);
    if (!run->begun && !run->accepted)
        heartbeat_ms = 0;
    run->begun = true;
    while (!is_over(run) && out->size_bytes == 0 && !out->failed) {
        turn(run, heartbeat_ms, out);
        if (!is_over(run) && out->size_bytes == 0 && clock_now_ms() >= heartbeat_ms)
            dialect->heartbeat(&run->answer, out);
    }
    if (run->stage == STAGE_DONE) {
        dialect->end(&run->answer, out);
    } else if (run->stage == STAGE_FAILED) {
        problem_classify(&run->problem);
        dialect->fail(&run->answer, &run->problem, out);
    }
    out->failed |= run->stage == STAGE_DONE && run->answer.out_of_memory;
    return !is_over(run);
}

/* Waits for as long as the status line can be held back. Returns whether it is to be 200. */
static bool await_stream(struct run *run)
{
    int64_t header_deadline_ms = clock_now_ms() + run->exchange->setup->config->header_wait_ms;
    while (!is_over(run) && !run->accepted) {
        if (run->admitted && clock_now_ms() >= header_deadline_ms)
            break;
        turn(run, run->admitted ? header_deadline_ms : CLOCK_NEVER, NULL);
    }
    return !is_over(run) || (run->stage == STAGE_FAILED && run->dialect->streams_overflow &&
                             run->problem.fault.kind == FAULT_TOO_LONG);
}

static void send_whole(struct run *run)
{
    struct buf body = {0};
    json_print(run->dialect->whole(&run->answer), &body);
    body.failed |= run->answer.out_of_memory;
    exchange_send(run->exchange, 200, "application/json", &body);
}

static int prepare(struct run *run)
{
    struct fault *fault = &run->problem.fault;
    const cJSON *body = exchange_json(run->exchange, fault);
    if (!body || dialect_parse(run->dialect, body, &run->request, fault) < 0)
        return -1;
    run->spec = find_model(run->exchange, run->request.model, fault);
    /* It takes no jobs, and proxy_take did not find its name: under an escaped key, say. */
    if (run->spec && run->spec->command)
        return fault_invalid(fault, "model",
                             "'%s' is an external engine, so the body must name it under a plain "
                             "\"model\" key",
                             run->spec->id);
    return run->spec ? answer_init(&run->answer, run->dialect, &run->request, fault) : -1;
}

void handle_inference(struct exchange *exchange)
{
    if (proxy_take(exchange))
        return;
    struct run *run = calloc(1, sizeof *run);
    if (!run) {
        exchange_send_json(exchange, 503, NULL);
        return;
    }
    run->exchange = exchange;
    run->first_token_ms = -1;
    run->dialect = exchange->match.route->detail;
    if (prepare(run) < 0)
        run->stage = STAGE_FAILED;
    else
        open_ticket(run);
    if (run->request.stream && await_stream(run)) {
        exchange_stream(exchange, (struct event_source){fill_stream, free_run, run});
        return;
    }
    while (!is_over(run))
        turn(run, CLOCK_NEVER, NULL);
    if (run->stage == STAGE_DONE)
        send_whole(run);
    else if (run->stage == STAGE_FAILED)
        exchange_fail(exchange, &run->problem);
    free_run(run);
}
