/* The routes that ask admission something, or ask it to load and unload. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "admission/catalog/file_names.h"
#include "base/text.h"
#include "server/api/manage/manage.h"
#include "server/inference/ticket_wait.h"

enum {
    /* A dry run really allocates its bookkeeping for each token, so a caller's figure is capped. */
    WHAT_IF_CONTEXT_MAX = 1 << 20,
};

void handle_health(struct exchange *exchange)
{
    bool serving = false;
    cJSON *health = admission_health(exchange_setup(exchange)->admission, &serving);
    exchange_send_json(exchange, serving ? 200 : 503, health);
}

bool read_query_number(struct exchange *exchange, const char *name, int64_t min, int64_t max,
                       int64_t *out)
{
    const char *text = exchange_query(exchange, name);
    if (!text)
        return true;
    char *end = NULL;
    errno = 0;
    *out = strtoll(text, &end, 10);
    if (!errno && end != text && !*end && *out >= min && *out <= max)
        return true;
    struct problem problem = {0};
    fault_invalid(&problem.fault, name, "'%s' must be a whole number from %" PRId64 " to %" PRId64,
                  name, min, max);
    exchange_fail(exchange, &problem);
    return false;
}

void handle_events(struct exchange *exchange)
{
    struct admission_request request = {.kind = REQUEST_EVENTS};
    if (read_query_number(exchange, "after", 0, INT64_MAX, &request.after_event))
        answer_ticket(exchange, &request, 200);
}

static bool has_model(const struct admission_snapshot *snapshot, const char *id)
{
    for (size_t i = 0; i < snapshot->model_count; i++)
        if (strcmp(snapshot->models[i].id, id) == 0)
            return true;
    return false;
}

/* A model can outlive its file, and then only admission knows its id. Cuts Ollama's default tag
 * from `id` if it is known only without that. */
static bool is_known_to_admission(struct exchange *exchange, char *id)
{
    struct fault fault;
    struct admission_request request = {.kind = REQUEST_BUDGET};
    struct ticket *ticket = ticket_open(exchange_setup(exchange)->admission, &request, &fault);
    bool done = ticket && await_ticket(exchange, ticket) == TICKET_DONE;
    const struct admission_snapshot *snapshot = done ? ticket_snapshot(ticket) : NULL;
    /* In doubt, let the request itself find out. */
    bool known = !snapshot || has_model(snapshot, id);
    if (!known && is_named(id, "?*" DEFAULT_TAG)) {
        id[strlen(id) - strlen(DEFAULT_TAG)] = '\0';
        known = has_model(snapshot, id);
    }
    ticket_close(ticket);
    return known;
}

struct ticket *manage_model(struct exchange *exchange, enum request_kind kind, const char *name,
                            int64_t keep_alive_ms)
{
    struct problem problem = {0};
    struct admission_request request = {.kind = kind,
                                        .spec = find_model(exchange, name, &problem.fault),
                                        .keep_alive_ms = keep_alive_ms};
    COPY_TEXT(request.model_id, name);
    text_scrub(request.model_id);
    struct ticket *ticket = NULL;
    if (request.spec ||
        (kind == REQUEST_UNLOAD && is_known_to_admission(exchange, request.model_id)))
        ticket = finish_ticket(exchange, &request);
    else
        exchange_fail(exchange, &problem);
    model_spec_unref(request.spec);
    return ticket;
}

void handle_plan(struct exchange *exchange)
{
    int64_t context = 0;
    if (!read_query_number(exchange, "context", 1, WHAT_IF_CONTEXT_MAX, &context))
        return;
    struct problem problem = {0};
    struct model_spec *spec = find_model(exchange, exchange->match.id, &problem.fault);
    if (spec && context) {
        struct model_spec *configured = spec;
        spec = model_spec_what_if(configured, (int32_t)context, &problem.fault);
        model_spec_unref(configured);
    }
    if (spec)
        answer_ticket(exchange, &(struct admission_request){.kind = REQUEST_PLAN, .spec = spec},
                      200);
    else
        exchange_fail(exchange, &problem);
    model_spec_unref(spec);
}

static void load_or_unload(struct exchange *exchange, enum request_kind kind)
{
    struct ticket *ticket = manage_model(exchange, kind, exchange->match.id, 0);
    if (ticket)
        exchange_send_json(exchange, 200, ticket_take_answer(ticket));
    ticket_close(ticket);
}

void handle_load(struct exchange *exchange)
{
    load_or_unload(exchange, REQUEST_LOAD);
}

void handle_unload(struct exchange *exchange)
{
    load_or_unload(exchange, REQUEST_UNLOAD);
}
