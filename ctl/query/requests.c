/* roomctl requests: what the latest requests did, and what the running ones are doing. */
#include "ctl/query/requests.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    SHOWN_ID_DIGITS = 8, /* enough to find it in the log */
    DETAIL_INDENT = 2,
};

static const struct option options[] = {
    {"all", no_argument, NULL, OPTION_ALL},
    QUERY_OPTIONS,
};

static const char help[] =
    "usage: roomctl requests [--all] [--json]\n"
    "\n"
    "Shows the last 20 requests, oldest first, and then the running ones: where their time\n"
    "went, their tokens, why they failed, and where a prompt parted from the cache.\n"
    "\n"
    "  --all                show all the recent ones that the daemon keeps\n" QUERY_JSON_HELP;

static double figure_of(const cJSON *object, const char *name)
{
    double value = cJSON_GetNumberValue(json_get(object, name));
    return value > 0 && value < 1e15 ? value : 0;
}

static struct size_text duration_text(double span_ms)
{
    struct size_text span;
    if (span_ms < 1000)
        (void)snprintf(span.text, sizeof span.text, "%.0f ms", span_ms);
    else
        (void)snprintf(span.text, sizeof span.text, "%.1f s", span_ms / 1000);
    return span;
}

static void print_state(struct screen *screen, const cJSON *request)
{
    char state[32];
    COPY_TEXT(state, json_get_text(request, "state"));
    for (char *at = state; (at = strchr(at, '_'));)
        *at = ' ';
    enum style style = STYLE_YELLOW;
    if (strcmp(state, "done") == 0 || strcmp(state, "failed") == 0)
        style = json_get(request, "cause") ? STYLE_RED : STYLE_GREEN;
    screen_words(screen, style, "%s", state);
    if (json_get(request, "cause"))
        screen_words(screen, style, "(%s %s)", count_of(request, "status").text,
                     json_get_text(request, "cause"));
}

static void print_client(struct screen *screen, const cJSON *request)
{
    const cJSON *client = json_get(request, "client");
    if (!client) {
        screen_words(screen, STYLE_DIM, "%s, by another key", json_get_text(request, "route"));
        return;
    }
    screen_words(screen, STYLE_DIM, "%s %s from %s", json_get_text(request, "method"),
                 json_get_text(request, "path"), json_get_text(client, "address"));
    if (json_get(client, "agent"))
        screen_words(screen, STYLE_DIM, "(%s)", json_get_text(client, "agent"));
}

static void print_headline(struct screen *screen, const cJSON *request)
{
    time_t when = (time_t)figure_of(request, "time");
    struct tm local = {0};
    char stamp[32];
    localtime_r(&when, &local);
    (void)strftime(stamp, sizeof stamp, "%b %d %H:%M:%S", &local);
    screen_words(screen, STYLE_DIM, "%s %.*s", stamp, SHOWN_ID_DIGITS,
                 json_get_text(request, "id"));
    screen->indent = DETAIL_INDENT;
    screen_words(screen, STYLE_BOLD, "%s", json_get_text(request, "model"));
    print_state(screen, request);
    screen_words(screen, STYLE_PLAIN, "%s",
                 duration_text(figure_of(json_get(request, "timings"), "total_ms")).text);
    print_client(screen, request);
    screen_end_line(screen);
}

static void print_detail(struct screen *screen, enum style style, const char *label,
                         const char *text)
{
    if (!*text)
        return;
    screen_pad_to(screen, DETAIL_INDENT);
    screen_put(screen, STYLE_DIM, "%-7s", label);
    screen->indent = screen->column + 1;
    screen_words(screen, style, "%s", text);
    screen_end_line(screen);
}

static void describe_times(const cJSON *timings, struct buf *out)
{
    static const struct {
        const char *name, *label;
    } PARTS[] = {{"queue_ms", "queued"},      {"load_ms", "loading"},
                 {"prompt_ms", "prompt"},     {"predicted_ms", "generating"},
                 {"external_ms", "external"}, {"send_ms", "sending"}};
    for (size_t i = 0; i < COUNT_OF(PARTS); i++) {
        double span_ms = figure_of(timings, PARTS[i].name);
        if (span_ms >= 1)
            buf_printf(out, "%s%s %s", out->size_bytes ? ", " : "", PARTS[i].label,
                       duration_text(span_ms).text);
    }
}

static void describe_rate(const cJSON *request, const char *name, struct buf *out)
{
    double rate = figure_of(json_get(request, "timings"), name);
    if (rate > 0)
        buf_printf(out, " at %.1f/s", rate);
}

static void describe_tokens(const cJSON *request, struct buf *out)
{
    if (!number_of(request, "prompt_tokens"))
        return;
    buf_printf(out, "%" PRId64 " in the prompt, %" PRId64 " cached, %" PRId64 " read",
               number_of(request, "prompt_tokens"), number_of(request, "cached_tokens"),
               number_of(request, "prefilled_tokens"));
    describe_rate(request, "prompt_per_second", out);
    if (!number_of(request, "generated_tokens"))
        return;
    buf_printf(out, ", %" PRId64 " generated", number_of(request, "generated_tokens"));
    describe_rate(request, "predicted_per_second", out);
}

static void print_request(struct screen *screen, const cJSON *request)
{
    struct buf times = {0}, tokens = {0};
    describe_times(json_get(request, "timings"), &times);
    describe_tokens(request, &tokens);
    print_headline(screen, request);
    print_detail(screen, STYLE_PLAIN, "time", buf_text(&times));
    print_detail(screen, STYLE_PLAIN, "tokens", buf_text(&tokens));
    print_detail(screen, STYLE_YELLOW, "cache",
                 json_get_text(json_get(request, "cache_miss"), "explanation"));
    print_detail(screen, STYLE_RED, "detail", json_get_text(request, "detail"));
    buf_free(&times);
    buf_free(&tokens);
}

void requests_print_running(struct screen *screen, const cJSON *body)
{
    const cJSON *running = json_get(body, "running");
    if (!cJSON_GetArraySize(running))
        return;
    screen_end_line(screen);
    screen_words(screen, STYLE_BOLD, "Running");
    screen_end_line(screen);
    const cJSON *request = NULL;
    cJSON_ArrayForEach (request, running)
        print_request(screen, request);
}

static void print_all(struct screen *screen, const cJSON *body)
{
    const cJSON *recent = json_get(body, "recent");
    int count = cJSON_GetArraySize(recent);
    if (!count) {
        screen_words(screen, STYLE_PLAIN, "No request has ended since the daemon started.");
        screen_end_line(screen);
    }
    while (count-- > 0)
        print_request(screen, cJSON_GetArrayItem(recent, count));
    requests_print_running(screen, body);
}

static int act(struct query *query)
{
    cJSON *body = NULL;
    int code = query_get(query, query->all ? "/requests" : "/requests?recent=20", "recent", &body);
    if (!code && query->json)
        code = query_print_json(body);
    else if (!code)
        print_all(&query->screen, body);
    cJSON_Delete(body);
    return code;
}

static int requests(struct http_client_settings *settings, int argc, char **argv)
{
    return query_run(&(struct query_form){help, options, .act = act}, settings, argc, argv);
}

const struct command requests_command = {"requests", "show running and recent requests", requests};
