#include "server/inference/run.h"

#include <stdlib.h>
#include <string.h>

#include "base/account.h"
#include "base/clock.h"
#include "server/inference/dialect.h"
#include "server/inference/job_progress.h"
#include "server/inference/model_hold.h"
#include "server/inference/profile.h"
#include "server/inference/prompt_length.h"
#include "server/inference/submit.h"

enum {
    EVENTS_PER_TURN = 64,  /* between looks at the client and the ticket */
    PIECE_BYTES = 1 << 20, /* of an unstreamed answer */
};

struct run {
    struct model_hold hold;
    const struct dialect *dialect;
    struct inference request;
    struct submission job;
    struct answer answer;
    struct job_progress progress;
    struct json_writer whole;
    bool accepted, begun;
    bool events_ready; /* the job may have events that its descriptor does not show */
};

static void end(struct run *run, enum stage stage)
{
    submission_hang_up(&run->job);
    model_hold_end(&run->hold, stage);
}

static void free_run(void *owner)
{
    struct run *run = owner;
    end(run, run->hold.stage);
    if (run->hold.spec && !run->hold.only_tokenizes) {
        struct traffic_run traffic = model_hold_traffic(&run->hold);
        traffic_count_run(&traffic);
    }
    prompt_map_free(&run->progress.map);
    json_writer_free(&run->whole);
    answer_free(&run->answer);
    submission_free(&run->job);
    inference_free(&run->request);
    model_hold_free(&run->hold);
    free(run);
}

static void check_ticket(struct run *run)
{
    enum ticket_state state = model_hold_check(&run->hold);
    if (state == TICKET_FAILED) {
        submission_hang_up(&run->job);
        model_hold_fail_or_retry(&run->hold, !run->accepted);
        return;
    }
    if (state != TICKET_GRANTED || run->hold.stage != STAGE_TICKET)
        return;
    run->hold.stage = STAGE_ENGINE;
    if (submission_start(&run->job, ticket_engine(run->hold.ticket), &run->hold.problem.fault) == 0)
        run->events_ready = true;
    else if (run->hold.problem.fault.kind == FAULT_ENGINE)
        model_hold_await_verdict(&run->hold);
    else
        end(run, STAGE_FAILED);
}

static void explain_overflow(struct run *run, int64_t prompt_tokens, int32_t context)
{
    struct problem *problem = &run->hold.problem;
    if (run->request.messages)
        COPY_TEXT(problem->fault.param, "messages");
    problem->figures = cJSON_CreateObject();
    cJSON_AddNumberToObject(problem->figures, "prompt_tokens", (double)prompt_tokens);
    cJSON_AddNumberToObject(problem->figures, "context_length", context);
}

/* The setting is not the cause where a larger shape would hold the prompt. */
static void blame_memory(struct fault *fault, const struct engine_event *event, int32_t most)
{
    const char *message = event->failed.message, *advice = strstr(message, ENGINE_CONTEXT_ADVICE);
    if (!advice)
        return;
    fault_set(fault, FAULT_TOO_LONG,
              "%.*sit would be %d, but there is no memory for that now: see `roomctl plan`%s",
              (int)(advice - message), message, most, advice + strlen(ENGINE_CONTEXT_ADVICE));
    COPY_TEXT(fault->param, event->failed.param);
}

static void on_job_failed(struct run *run, const struct engine_event *event)
{
    int32_t most = prompt_length_most(run->hold.spec);
    int64_t needed = (int64_t)event->prompt_tokens + (run->job.work.task == ENGINE_TASK_GENERATE);
    bool cramped = event->failed.kind == FAULT_TOO_LONG && !run->accepted && needed <= most &&
                   needed > ticket_model(run->hold.ticket)->context;
    if (cramped && needed > run->hold.least_context) {
        submission_hang_up(&run->job);
        model_hold_ask_for_context(&run->hold, (int32_t)needed);
        return;
    }
    run->hold.problem.fault = event->failed;
    if (cramped)
        blame_memory(&run->hold.problem.fault, event, most);
    if (event->failed.kind == FAULT_TOO_LONG)
        explain_overflow(run, event->prompt_tokens, ticket_model(run->hold.ticket)->context);
    end(run, STAGE_FAILED);
}

static void on_event(struct run *run, const struct engine_event *event, struct buf *out)
{
    job_progress_note(&run->progress, event, &run->answer);
    if (event->kind == ENGINE_EVENT_STARTED || event->kind == ENGINE_EVENT_PROGRESS) {
        answer_note_progress(&run->answer, event, out);
        return;
    }
    if (event->kind == ENGINE_EVENT_TEXT)
        model_hold_note_output(&run->hold);
    if (event->kind == ENGINE_EVENT_ACCEPTED) {
        run->accepted = true;
        sampling_fill(&run->request.job.sampling, &event->accepted.sampling);
        buf_add(&run->answer.biases, event->accepted.biases,
                event->accepted.bias_count * sizeof *event->accepted.biases);
        if (!run->request.shows_prompt) {
            submission_accepted(&run->job);
            attachments_free(&run->request.attachments);
        }
        run->answer.prompt_tokens = event->prompt_tokens;
        run->answer.prompt_was_cut = event->prompt_was_cut;
    } else if (event->kind == ENGINE_EVENT_DONE) {
        end(run, STAGE_DONE);
    } else if (event->kind == ENGINE_EVENT_FAILED) {
        on_job_failed(run, event);
    } else if (answer_add(&run->answer, event, run->job.rules, out, &run->hold.problem.fault) < 0) {
        end(run, STAGE_FAILED);
    }
}

static void read_events(struct run *run, struct buf *out)
{
    run->events_ready = true;
    for (int i = 0; i < EVENTS_PER_TURN && run->hold.stage == STAGE_ENGINE; i++) {
        struct engine_event event;
        enum engine_stream_status status = engine_stream_next(run->job.stream, &event);
        if (status == ENGINE_STREAM_LOST)
            model_hold_await_verdict(&run->hold);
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
    struct pollfd fds[] = {{.fd = ticket_fd(run->hold.ticket), .events = POLLIN}, {.fd = -1}};
    if (run->hold.stage == STAGE_ENGINE) {
        engine_stream_pollfd(run->job.stream, &fds[1]);
        deadline_ms = run->events_ready ? 0 : deadline_ms;
    } else if (run->hold.stage == STAGE_VERDICT) {
        deadline_ms = MIN(deadline_ms, run->hold.verdict_deadline_ms);
    }
    if (!exchange_wait(run->hold.exchange, fds, COUNT_OF(fds), deadline_ms)) {
        end(run, STAGE_ABANDONED);
        return;
    }
    /* What the engine has already said comes first: it may be the whole answer. */
    if (run->hold.stage == STAGE_ENGINE && (run->events_ready || fds[1].revents))
        read_events(run, out);
    if (model_hold_is_over(&run->hold) || (run->hold.stage == STAGE_ENGINE && run->events_ready))
        return;
    if (fds[0].revents)
        check_ticket(run);
    if (run->hold.stage == STAGE_VERDICT && clock_now_ms() >= run->hold.verdict_deadline_ms) {
        model_hold_blame_engine(&run->hold);
        end(run, STAGE_FAILED);
    }
}

static bool fill_stream(void *owner, struct buf *out)
{
    struct run *run = owner;
    const struct dialect *dialect = run->dialect;
    int64_t heartbeat_ms = clock_now_ms() + run->hold.exchange->scope.config->heartbeat_ms;
    if (!run->begun && dialect->begin)
        dialect->begin(&run->answer, out);
    if (!run->begun && !run->accepted)
        heartbeat_ms = 0;
    run->begun = true;
    while (!model_hold_is_over(&run->hold) && out->size_bytes == 0 && !out->failed) {
        turn(run, heartbeat_ms, out);
        if (!model_hold_is_over(&run->hold) && out->size_bytes == 0 &&
            clock_now_ms() >= heartbeat_ms)
            dialect->heartbeat(&run->answer, out);
    }
    if (run->hold.stage == STAGE_DONE) {
        dialect->end(&run->answer, out);
    } else if (run->hold.stage == STAGE_FAILED) {
        problem_classify(&run->hold.problem);
        dialect->fail(&run->answer, &run->hold.problem, out);
    }
    out->failed |= run->hold.stage == STAGE_DONE && run->answer.out_of_memory;
    return !model_hold_is_over(&run->hold);
}

/* Waits for as long as the status line can be held back. Returns whether it is to be 200. */
static bool await_stream(struct run *run)
{
    int64_t header_deadline_ms = clock_now_ms() + run->hold.exchange->scope.config->header_wait_ms;
    while (!model_hold_is_over(&run->hold) && !run->accepted) {
        if (run->hold.admitted && clock_now_ms() >= header_deadline_ms)
            break;
        turn(run, run->hold.admitted ? header_deadline_ms : CLOCK_NEVER, NULL);
    }
    return !model_hold_is_over(&run->hold) ||
           (run->hold.stage == STAGE_FAILED && run->dialect->streams_overflow &&
            run->hold.problem.fault.kind == FAULT_TOO_LONG);
}

static bool fill_whole(void *owner, struct buf *out)
{
    struct run *run = owner;
    bool more = json_writer_next(&run->whole, out, PIECE_BYTES);
    out->failed |= run->answer.out_of_memory;
    return more;
}

static int check_lengths(struct run *run, struct fault *fault)
{
    struct prompt_overflow overflow;
    int result =
        prompt_length_check(run->hold.exchange, run->hold.spec, &run->job.work, &overflow, fault);
    if (result < 0 && fault->kind == FAULT_TOO_LONG)
        explain_overflow(run, overflow.tokens, overflow.context);
    return result;
}

static bool client_left(void *exchange)
{
    return !exchange_wait(exchange, &(struct pollfd){.fd = -1}, 1, 0);
}

static int prepare_job(struct run *run, struct fault *fault)
{
    run->job.watch = (struct jinja_watch){client_left, run->hold.exchange};
    struct inference *request = &run->request;
    const struct model_spec *spec = run->hold.spec;
    if (attachments_settle(&request->attachments, request->messages, spec->id,
                           spec->info.modalities, fault) < 0 ||
        submission_prepare(&run->job, request, spec, fault) < 0 ||
        attachments_place(&request->attachments, &run->job.rendered, fault) < 0 ||
        account_charge(submission_size_bytes(&run->job), fault) < 0)
        return -1;
    if (run->job.rendered.text && request->job.task == ENGINE_TASK_GENERATE &&
        prompt_map_make(&run->job.conversation, &run->job.rendered, &run->progress.map, fault) < 0)
        return -1;
    run->job.work.task_end_bytes = (int32_t)prompt_map_task_end_bytes(&run->progress.map);
    run->hold.has_media = run->job.rendered.media_count > 0;
    run->hold.keep_alive_ms = request->keep_alive_ms;
    run->hold.media_may_go = true;
    for (size_t i = 0; i < run->job.rendered.media_count; i++)
        run->hold.media_may_go &= run->job.rendered.media[i].settled;
    account_settle();
    if (!request->only_renders && check_lengths(run, fault) < 0)
        return -1;
    if (request->wished_context &&
        request->wished_context >
            admission_context(exchange_setup(run->hold.exchange)->admission, spec))
        ignored_add(&request->ignored, request->wished_context_field);
    if (!run->hold.only_tokenizes)
        ignored_report(&run->request.ignored, run->hold.exchange, run->hold.spec->id, NULL);
    return 0;
}

static int prepare(struct run *run)
{
    struct fault *fault = &run->hold.problem.fault;
    const cJSON *body = exchange_json(run->hold.exchange, fault);
    struct record *record = run->hold.exchange->record;
    RECORD_TEXT(record->model, json_get_string(body, "model"));
    if (!body || dialect_parse(run->dialect, body, &run->request, fault) < 0)
        return -1;
    run->hold.only_tokenizes =
        run->request.job.task == ENGINE_TASK_COUNT_TOKENS || run->request.only_renders;
    run->hold.spec =
        find_model_for(run->hold.exchange, run->request.model, run->request.job.task, fault);
    if (run->hold.spec && !*run->request.model)
        run->request.model = run->hold.spec->id;
    /* It takes no jobs, and proxy_take did not find its name: under an escaped key, say. */
    if (run->hold.spec && run->hold.spec->command)
        return fault_invalid(fault, "model",
                             "'%s' is an external engine, so the body must name it under a plain "
                             "\"model\" key",
                             run->hold.spec->id);
    if (!run->hold.spec || profile_apply(run->hold.spec->settings, &run->request, fault) < 0 ||
        answer_init(&run->answer, run->dialect, &run->request, fault) < 0)
        return -1;
    COPY_TEXT(run->answer.id, record->id);
    run->answer.envelope = run->hold.exchange->match.envelope;
    return prepare_job(run, fault);
}

static void begin(struct run *run)
{
    run->answer.prepared = &run->job.work;
    if (run->request.only_renders)
        end(run, STAGE_DONE);
    else
        model_hold_open(&run->hold);
}

void run_inference(struct exchange *exchange)
{
    struct run *run = calloc(1, sizeof *run);
    if (!run) {
        exchange_send_json(exchange, 503, NULL);
        return;
    }
    model_hold_init(&run->hold, exchange);
    run->progress.record = exchange->record;
    run->dialect = exchange->match.route->detail;
    if (prepare(run) == 0)
        begin(run);
    else if (run->hold.problem.fault.kind == FAULT_CANCELLED)
        end(run, STAGE_ABANDONED);
    if (run->request.stream && await_stream(run)) {
        exchange_stream(exchange, (struct event_source){fill_stream, free_run, run});
        return;
    }
    while (!model_hold_is_over(&run->hold))
        turn(run, CLOCK_NEVER, NULL);
    if (run->hold.stage == STAGE_DONE) {
        account_settle();
        dialect_open_whole(&run->answer, &run->whole);
        exchange_send_pieces(exchange, (struct event_source){fill_whole, free_run, run});
        return;
    }
    if (run->hold.stage == STAGE_FAILED)
        exchange_fail(exchange, &run->hold.problem);
    free_run(run);
}
