/* roomctl status: the budget, and who holds what. */
#include <inttypes.h>
#include <string.h>

#include "ctl/query/bars.h"
#include "ctl/query/query.h"
#include "ctl/query/requests.h"

static const char help[] =
    "usage: roomctl status [--json]\n"
    "\n"
    "Shows the memory budget as bars, who holds what, who waits, and what runs.\n"
    "\n" QUERY_JSON_HELP;

static struct size_text span_of(const cJSON *object, const char *name)
{
    const cJSON *item = json_get(object, name);
    double seconds = cJSON_IsNumber(item) ? item->valuedouble : 0;
    struct size_text span;
    if (seconds < 120)
        (void)snprintf(span.text, sizeof span.text, "%.0f s", seconds);
    else if (seconds < 2 * 3600)
        (void)snprintf(span.text, sizeof span.text, "%.0f min", seconds / 60);
    else
        (void)snprintf(span.text, sizeof span.text, "%.0f h", seconds / 3600);
    return span;
}

static void print_heading(struct screen *screen, const cJSON *budget)
{
    if (json_get(budget, "headroom_bytes"))
        screen_words(screen, STYLE_BOLD, "Headroom now %s, bound by %s",
                     size_of(budget, "headroom_bytes").text, json_get_text(budget, "bound_by"));
    else
        screen_words(screen, STYLE_RED, "Headroom unknown: no usable term covers a load");
    screen_end_line(screen);
    const cJSON *device = json_get(budget, "device");
    screen_words(screen, STYLE_DIM, "Models run on %s (%s): %s", json_get_text(device, "backend"),
                 json_get_text(device, "name"), json_get_text(device, "reason"));
    screen_end_line(screen);
}

static void print_health(struct query *query)
{
    struct http_reply answer;
    (void)http_client_call(query->client, "GET", "/health", NULL, QUERY_TIMEOUT_MS, &answer);
    const cJSON *reasons = json_get(answer.body, "reasons");
    const cJSON *reason = NULL;
    cJSON_ArrayForEach (reason, reasons) {
        screen_words(&query->screen, STYLE_RED, "%s: %s", json_get_text(answer.body, "status"),
                     cJSON_IsString(reason) ? reason->valuestring : "");
        screen_end_line(&query->screen);
    }
    cJSON_Delete(answer.body);
}

static void add_activity(struct columns *table, const cJSON *model)
{
    const char *pinned = cJSON_IsTrue(json_get(model, "pinned")) ? ", pinned" : "";
    int64_t requests = number_of(model, "requests");
    if (strcmp(json_get_text(model, "state"), "loading") == 0 && json_get(model, "progress"))
        columns_add(table, STYLE_PLAIN, "%.0f%%%s",
                    100 * cJSON_GetNumberValue(json_get(model, "progress")), pinned);
    else if (requests)
        columns_add(table, STYLE_PLAIN, "%" PRId64 " request%s%s", requests,
                    requests > 1 ? "s" : "", pinned);
    else
        columns_add(table, STYLE_PLAIN, "idle %s%s", span_of(model, "idle_seconds").text, pinned);
}

static void add_holder(struct columns *table, const cJSON *holder, bool lease, const char *suffix)
{
    const char *state = lease ? "lease" : json_get_text(holder, "state");
    columns_add(table, STYLE_PLAIN, "%s%s", json_get_text(holder, lease ? "name" : "id"), suffix);
    columns_add(table, lease ? STYLE_CYAN : state_style(state), "%s", state);
    columns_add(table, STYLE_PLAIN, "%s",
                number_of(holder, "device_bytes") ? size_of(holder, "device_bytes").text : "");
    const char *sharer = query_charged_to(holder);
    if (sharer)
        columns_add(table, STYLE_DIM, "with %s", sharer);
    else
        columns_add(table, STYLE_PLAIN, "%s", size_of(holder, "host_bytes").text);
    if (lease)
        columns_add(table, STYLE_PLAIN, "ends in %s", span_of(holder, "expires_in_seconds").text);
    else
        add_activity(table, holder);
    columns_add(table, STYLE_PLAIN, "%s", sharer ? "" : size_of(holder, "peak_bytes").text);
    columns_add(table, STYLE_PLAIN, "%s", count_of(holder, "context").text);
}

static int print_holders(struct query *query, const cJSON *budget)
{
    static const struct column columns[] = {
        {"HOLDER", false},   {"STATE", false}, {"DEVICE", true}, {"HOST", true},
        {"ACTIVITY", false}, {"PEAK", true},   {"CONTEXT", true}};
    struct columns table = {.columns = columns, .column_count = COUNT_OF(columns)};
    const cJSON *models = json_get(budget, "models");
    const cJSON *vocabularies = json_get(budget, "vocabularies");
    const cJSON *leases = json_get(budget, "leases");
    const cJSON *holder = NULL;
    cJSON_ArrayForEach (holder, models)
        if (json_get(holder, "host_bytes"))
            add_holder(&table, holder, false, "");
    cJSON_ArrayForEach (holder, vocabularies)
        add_holder(&table, holder, false, " (vocabulary)");
    cJSON_ArrayForEach (holder, leases)
        add_holder(&table, holder, true, "");
    if (!table.cell_count) {
        screen_words(&query->screen, STYLE_PLAIN, "No model is loaded, and no lease is held.");
        screen_end_line(&query->screen);
    }
    return query_print_table(query, &table);
}

static void print_splits(struct screen *screen, const cJSON *budget)
{
    const cJSON *models = json_get(budget, "models");
    const cJSON *model = NULL;
    cJSON_ArrayForEach (model, models) {
        const cJSON *peers = json_get(model, "peers");
        const cJSON *peer = NULL;
        cJSON_ArrayForEach (peer, peers) {
            screen_words(screen, STYLE_PLAIN, "'%s' has %s of its layers on %s",
                         json_get_text(model, "id"), count_of(peer, "layers").text,
                         json_get_text(peer, "url"));
            screen_end_line(screen);
        }
    }
}

static void print_troubles(struct screen *screen, const cJSON *budget)
{
    const cJSON *waiting = json_get(budget, "waiting");
    const cJSON *models = json_get(budget, "models");
    const cJSON *entry = NULL;
    if (cJSON_GetArraySize(waiting))
        screen_end_line(screen);
    cJSON_ArrayForEach (entry, waiting) {
        screen_words(screen, STYLE_YELLOW, "Waiting:");
        screen_words(screen, STYLE_PLAIN, "%s '%s', for %s, %s so far",
                     json_get_text(entry, "kind"), json_get_text(entry, "name"),
                     json_get_text(entry, "for"), span_of(entry, "waited_seconds").text);
        screen_end_line(screen);
    }
    cJSON_ArrayForEach (entry, models) {
        if (!json_get(entry, "error"))
            continue;
        screen_end_line(screen);
        screen_words(screen, STYLE_RED, "Failed:");
        screen_words(screen, STYLE_PLAIN, "'%s': %s", json_get_text(entry, "id"),
                     json_get_text(entry, "error"));
        screen_end_line(screen);
    }
}

static void print_running(struct query *query)
{
    struct http_reply answer;
    (void)http_client_call(query->client, "GET", "/requests?recent=0", NULL, QUERY_TIMEOUT_MS,
                           &answer);
    requests_print_running(&query->screen, answer.body);
    cJSON_Delete(answer.body);
}

static int print_status(struct query *query, const cJSON *budget)
{
    struct screen *screen = &query->screen;
    print_heading(screen, budget);
    print_health(query);
    screen_end_line(screen);
    bars_print(screen, budget);
    screen_end_line(screen);
    int code = print_holders(query, budget);
    print_splits(screen, budget);
    print_troubles(screen, budget);
    print_running(query);
    return code;
}

static int act(struct query *query)
{
    cJSON *budget = NULL;
    int code = query_get(query, "/budget", "terms", &budget);
    if (!code)
        code = query->json ? query_print_json(budget) : print_status(query, budget);
    cJSON_Delete(budget);
    return code;
}

static int status(struct http_client_settings *settings, int argc, char **argv)
{
    return query_run(&(struct query_form){.help = help, .act = act}, settings, argc, argv);
}

const struct command status_command = {"status", "show the budget, and who holds what", status};
