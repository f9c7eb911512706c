/* One request to an external engine, from its ticket to its last byte. */
#include "server/proxy/proxy.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/account.h"
#include "base/clock.h"
#include "server/inference/model_hold.h"
#include "server/proxy/events.h"
#include "server/proxy/headers.h"
#include "server/proxy/model_field.h"
#include "server/proxy/usage.h"

enum {
    VERDICT_POLL_MS = 50,
    HELD_MAX_BYTES = 1 << 20, /* of an unfinished event or JSON answer; more goes out as it comes */
};

enum form {
    FORM_EVENTS, /* goes out in whole events, so that one of ours can follow any of them */
    FORM_JSON,   /* is held until it ends, so that a failure can still have its own status */
    FORM_OTHER,
};

struct proxy {
    struct model_hold hold;
    struct buf target, headers;
    struct engine_call *call;
    struct engine_answer answer;
    struct reported_usage usage;
    enum form form; /* of the engine's answer, once that has a status */
    bool unheard;
    bool promised; /* the client got a stream's 200 before the engine had answered */
    bool torn;     /* what has gone out ends inside an event */
};

static void hang_up(struct proxy *proxy)
{
    engine_call_close(proxy->call);
    proxy->call = NULL;
}

static void end(struct proxy *proxy, enum stage stage)
{
    hang_up(proxy);
    model_hold_end(&proxy->hold, stage);
}

static void free_proxy(void *owner)
{
    struct proxy *proxy = owner;
    struct record *record = proxy->hold.exchange->record;
    end(proxy, proxy->hold.stage);
    usage_record(&proxy->usage, record);
    if (proxy->answer.status >= 400) {
        char detail[64];
        (void)snprintf(detail, sizeof detail, "the engine answered with status %u",
                       proxy->answer.status);
        record_fail(record, "external_error", detail);
    }
    struct traffic_run traffic = model_hold_traffic(&proxy->hold);
    if (traffic.outcome == TRAFFIC_DONE && proxy->answer.status >= 400)
        traffic.outcome = TRAFFIC_FAILED;
    traffic_count_run(&traffic);
    model_hold_free(&proxy->hold);
    engine_answer_free(&proxy->answer);
    buf_free(&proxy->target);
    buf_free(&proxy->headers);
    free(proxy);
}

static enum form form_of(const struct engine_answer *answer)
{
    const char *type = headers_find(&answer->headers, "Content-Type");
    if (strcasestr(type, "text/event-stream"))
        return FORM_EVENTS;
    return strcasestr(type, "application/json") ? FORM_JSON : FORM_OTHER;
}

static void advance_call(struct proxy *proxy)
{
    bool had_status = proxy->answer.status != 0;
    enum engine_call_status status = engine_call_advance(proxy->call, &proxy->answer);
    if (!had_status && proxy->answer.status)
        proxy->form = form_of(&proxy->answer);
    if (proxy->answer.body.failed || proxy->answer.headers.failed) {
        engine_answer_free(&proxy->answer);
        fault_no_memory(&proxy->hold.problem.fault);
        end(proxy, STAGE_FAILED);
    } else if (status == ENGINE_CALL_DONE) {
        end(proxy, STAGE_DONE);
    } else if (status != ENGINE_CALL_WAIT) {
        proxy->unheard = status == ENGINE_CALL_UNHEARD;
        model_hold_await_verdict(&proxy->hold);
    }
}

static void start_call(struct proxy *proxy)
{
    struct engine_post post = {.target = proxy->target.data,
                               .headers = &proxy->headers,
                               .body = exchange_body(proxy->hold.exchange)};
    proxy->hold.stage = STAGE_ENGINE;
    record_enter(proxy->hold.exchange->record, PHASE_EXTERNAL);
    proxy->call =
        engine_call_open(ticket_engine(proxy->hold.ticket), &post, &proxy->hold.problem.fault);
    if (proxy->call)
        advance_call(proxy);
    else
        end(proxy, STAGE_FAILED);
}

static void take_ticket_news(struct proxy *proxy)
{
    enum ticket_state state = model_hold_check(&proxy->hold);
    if (state == TICKET_FAILED) {
        bool unheard = !proxy->call || proxy->unheard;
        hang_up(proxy);
        model_hold_fail_or_retry(&proxy->hold, unheard);
    } else if (state == TICKET_GRANTED && proxy->hold.stage == STAGE_TICKET) {
        start_call(proxy);
    }
}

/* Waits until something happens or the deadline passes, and handles it. */
static void turn(struct proxy *proxy, int64_t deadline_ms)
{
    struct pollfd fds[] = {{.fd = ticket_fd(proxy->hold.ticket), .events = POLLIN}, {.fd = -1}};
    int64_t due_ms = CLOCK_NEVER;
    if (proxy->hold.stage == STAGE_ENGINE)
        due_ms = engine_call_pollfd(proxy->call, &fds[1]);
    else if (proxy->hold.stage == STAGE_VERDICT)
        due_ms = clock_now_ms() + VERDICT_POLL_MS;
    if (!exchange_wait(proxy->hold.exchange, fds, COUNT_OF(fds), MIN(deadline_ms, due_ms))) {
        end(proxy, STAGE_ABANDONED);
        return;
    }
    /* What the engine has already said comes first: it may be the whole answer. */
    size_t had_bytes = proxy->answer.body.size_bytes;
    if (proxy->hold.stage == STAGE_ENGINE)
        advance_call(proxy);
    if (!model_hold_is_over(&proxy->hold) && fds[0].revents &&
        proxy->answer.body.size_bytes == had_bytes)
        take_ticket_news(proxy);
    if (proxy->hold.stage == STAGE_VERDICT && (engine_call_is_outlived(proxy->call) ||
                                               clock_now_ms() >= proxy->hold.verdict_deadline_ms)) {
        model_hold_blame_engine(&proxy->hold);
        end(proxy, STAGE_FAILED);
    }
}

static bool is_misfit(const struct proxy *proxy)
{
    return proxy->promised && proxy->answer.status &&
           (proxy->answer.status != 200 || proxy->form != FORM_EVENTS);
}

static void pass_on(struct proxy *proxy, struct buf *out)
{
    struct buf *body = &proxy->answer.body;
    bool full = body->size_bytes > HELD_MAX_BYTES;
    if (is_misfit(proxy)) {
        if (proxy->hold.stage == STAGE_DONE || (full && !model_hold_is_over(&proxy->hold))) {
            events_explain_answer(&proxy->answer, &proxy->hold.problem);
            end(proxy, STAGE_FAILED);
        }
        return;
    }
    size_t ready_bytes = body->size_bytes;
    if (proxy->form == FORM_EVENTS && proxy->hold.stage != STAGE_DONE && !full)
        ready_bytes = events_whole_bytes(body);
    if (ready_bytes == 0)
        return;
    proxy->torn = full && events_whole_bytes(body) != ready_bytes;
    if (proxy->form == FORM_EVENTS)
        model_hold_note_output(&proxy->hold);
    if (proxy->form != FORM_OTHER)
        usage_read(body->data, ready_bytes, &proxy->usage);
    buf_add(out, body->data, ready_bytes);
    buf_consume(body, ready_bytes);
}

static bool may_speak(const struct proxy *proxy)
{
    return (proxy->promised || proxy->form == FORM_EVENTS) && !proxy->torn;
}

static bool fill_answer(void *owner, struct buf *out)
{
    struct proxy *proxy = owner;
    int64_t heartbeat_ms = clock_now_ms() + proxy->hold.exchange->scope.config->heartbeat_ms;
    for (pass_on(proxy, out);
         !model_hold_is_over(&proxy->hold) && !out->size_bytes && !out->failed;) {
        turn(proxy, may_speak(proxy) ? heartbeat_ms : CLOCK_NEVER);
        pass_on(proxy, out);
        if (may_speak(proxy) && !model_hold_is_over(&proxy->hold) && !out->size_bytes &&
            clock_now_ms() >= heartbeat_ms)
            buf_puts(out, ": heartbeat\n\n");
    }
    if (proxy->hold.stage == STAGE_FAILED && may_speak(proxy)) {
        problem_classify(&proxy->hold.problem);
        events_write_failure(&proxy->hold.exchange->match, &proxy->hold.problem, out);
    } else if (proxy->hold.stage == STAGE_FAILED || (out->failed && !may_speak(proxy))) {
        exchange_break(proxy->hold.exchange);
    }
    return !model_hold_is_over(&proxy->hold);
}

static bool has_head_to_send(const struct proxy *proxy)
{
    return proxy->answer.status && proxy->hold.stage == STAGE_ENGINE &&
           (proxy->form != FORM_JSON || proxy->answer.body.size_bytes > HELD_MAX_BYTES);
}

/* Waits for as long as the status line can be held back. */
static void await_head(struct proxy *proxy, bool stream)
{
    int64_t deadline_ms = clock_now_ms() + proxy->hold.exchange->scope.config->header_wait_ms;
    while (!model_hold_is_over(&proxy->hold) && !has_head_to_send(proxy) && !proxy->promised) {
        bool may_promise = stream && proxy->hold.admitted && !proxy->answer.status;
        proxy->promised = may_promise && clock_now_ms() >= deadline_ms;
        if (!proxy->promised)
            turn(proxy, may_promise ? deadline_ms : CLOCK_NEVER);
    }
}

/* Ollama's clients find every model in /api/tags, though few engines have its routes. Their bare
 * 404 would read as "no such model". Ollama's own has a text in `error`. */
static void explain_missing_route(struct proxy *proxy)
{
    const struct exchange *exchange = proxy->hold.exchange;
    if (proxy->answer.status != 404 || exchange->match.route->fallback ||
        strncmp(exchange->path, "/api/", strlen("/api/")) != 0)
        return;
    struct fault flaw;
    cJSON *tree = json_parse(buf_text(&proxy->answer.body), proxy->answer.body.size_bytes, &flaw);
    if (!json_get_string(tree, "error")) {
        fault_invalid(&proxy->hold.problem.fault, "model",
                      "'%s' runs on an external engine that lacks Ollama's %s: for this model, "
                      "give your client an OpenAI connection to roomd's address with /v1",
                      proxy->hold.spec->id, exchange->path);
        end(proxy, STAGE_FAILED);
    }
    cJSON_Delete(tree);
}

static void answer(struct proxy *proxy)
{
    struct exchange *exchange = proxy->hold.exchange;
    struct event_source source = {fill_answer, free_proxy, proxy};
    if (proxy->promised) {
        exchange_stream(exchange, source);
    } else if (!model_hold_is_over(&proxy->hold) || proxy->hold.stage == STAGE_DONE) {
        struct buf headers = {0};
        headers_filter(&proxy->answer.headers, &headers);
        int64_t size_bytes =
            model_hold_is_over(&proxy->hold) ? (int64_t)proxy->answer.body.size_bytes : -1;
        exchange_relay(exchange, proxy->answer.status, &headers, size_bytes, source);
        buf_free(&headers);
    } else {
        if (proxy->hold.stage == STAGE_FAILED)
            exchange_fail(exchange, &proxy->hold.problem);
        free_proxy(proxy);
    }
}

static int prepare_post(struct proxy *proxy, const struct model_field *field)
{
    struct buf *body = exchange_body(proxy->hold.exchange);
    const char *name = proxy->hold.spec->settings->upstream_model;
    model_field_replace(body, field, *name ? name : proxy->hold.spec->id);
    struct buf all = {0};
    /* Clients such as curl label JSON as a form, which roomd's own routes forgive. */
    static const char json_type[] = "Content-Type: application/json";
    if (!field->is_form)
        buf_add(&proxy->headers, json_type, sizeof json_type);
    exchange_list_headers(proxy->hold.exchange, field->is_form ? "" : "Content-Type", &all);
    headers_filter(&all, &proxy->headers);
    buf_free(&all);
    account_settle();
    if (body->failed || proxy->headers.failed)
        return fault_no_memory(&proxy->hold.problem.fault);
    return headers_target(proxy->hold.exchange, &proxy->target, &proxy->hold.problem.fault);
}

static struct model_spec *find_external_model(struct exchange *exchange, struct model_field *out,
                                              struct fault *fault)
{
    const struct config *config = exchange->scope.config;
    size_t command_words = 0;
    for (size_t i = 0; i < config->section_count; i++)
        command_words += config->sections[i].command.count;
    if (!command_words || !model_field_find(exchange_body(exchange), out))
        return NULL;
    struct model_spec *spec = find_model(exchange, out->model, fault);
    if (spec && spec->command)
        return spec;
    model_spec_unref(spec);
    return NULL;
}

bool proxy_take(struct exchange *exchange)
{
    struct model_field field;
    struct problem problem = {0};
    struct model_spec *spec = find_external_model(exchange, &field, &problem.fault);
    /* The route's own reader might first refuse a body that is only meant for the engine. */
    if (!spec && problem.fault.kind == FAULT_BAD_FILE) {
        exchange_fail(exchange, &problem);
        return true;
    }
    if (!spec)
        return false;
    struct proxy *proxy = calloc(1, sizeof *proxy);
    if (!proxy) {
        model_spec_unref(spec);
        exchange_send_json(exchange, 503, NULL);
        return true;
    }
    model_hold_init(&proxy->hold, exchange);
    proxy->hold.spec = spec;
    if (prepare_post(proxy, &field) == 0)
        model_hold_open(&proxy->hold);
    /* Heartbeats and late failures are events, which a reader of lines cannot take. */
    await_head(proxy, field.stream && !exchange->match.route->streams_lines);
    explain_missing_route(proxy);
    answer(proxy);
    return true;
}

void handle_foreign_route(struct exchange *exchange)
{
    if (proxy_take(exchange))
        return;
    struct problem problem = {0};
    route_refuse(exchange->routes, "POST", exchange->path,
                 ", unless 'model' names an external engine", &problem);
    exchange_fail(exchange, &problem);
}
