/* roomctl events: the daemon's recent decisions. */
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "ctl/query/query.h"

enum {
    POLL_MS = 500,
    KIND_WIDTH = sizeof "lease_released",
    MESSAGE_MIN_WIDTH = 30,
    TIME_JITTER_MS = 5, /* the daemon converts an event's time afresh for each answer */
};

static const struct option options[] = {
    {"follow", no_argument, NULL, OPTION_FOLLOW},
    QUERY_OPTIONS,
};

static const char help[] =
    "usage: roomctl events [--follow] [--json]\n"
    "\n"
    "Shows the daemon's recent decisions, oldest first.\n"
    "\n"
    "  --follow             go on printing new ones, also after a restart\n" QUERY_JSON_HELP;

/* The last event printed. */
struct event_position {
    int64_t sequence;
    int64_t time_ms;
    bool lost; /* the daemon may have restarted, and begun its numbers again */
};

static int64_t time_ms_of(const cJSON *event)
{
    double seconds = cJSON_GetNumberValue(json_get(event, "time"));
    return seconds > 0 && seconds < (double)UINT32_MAX ? (int64_t)(seconds * 1000) : 0;
}

static enum style kind_style(const char *kind)
{
    static const char *const warnings[] = {"pressure", "plan_raised", "not_released",
                                           "lease_expired", "evicting"};
    for (size_t i = 0; i < COUNT_OF(warnings); i++)
        if (strcmp(kind, warnings[i]) == 0)
            return STYLE_YELLOW;
    return strcmp(kind, "failed") == 0 || strcmp(kind, "refused") == 0 ? STYLE_RED : STYLE_PLAIN;
}

static void print_event(struct screen *screen, const cJSON *event)
{
    time_t when = time_ms_of(event) / 1000;
    struct tm local = {0};
    char stamp[32];
    localtime_r(&when, &local);
    (void)strftime(stamp, sizeof stamp, "%b %d %H:%M:%S", &local);
    screen_put(screen, STYLE_DIM, "%s  ", stamp);
    int message_column = screen->column + KIND_WIDTH;
    screen_put(screen, kind_style(json_get_text(event, "kind")), "%s",
               json_get_text(event, "kind"));
    screen->indent = screen->width - message_column >= MESSAGE_MIN_WIDTH ? message_column : 2;
    screen_words(screen, STYLE_PLAIN, "%s", json_get_text(event, "message"));
    screen_end_line(screen);
}

static int print_new(struct query *query, const cJSON *body, struct event_position *place)
{
    const cJSON *events = json_get(body, "events");
    const cJSON *event = NULL;
    int code = EXIT_SUCCESS;
    cJSON_ArrayForEach (event, events) {
        if (place->lost && time_ms_of(event) <= place->time_ms + TIME_JITTER_MS)
            continue;
        int64_t sequence = number_of(event, "sequence");
        if (!place->lost && place->sequence && sequence > place->sequence + 1)
            ctl_say("%" PRId64 " events went by unseen", sequence - place->sequence - 1);
        *place = (struct event_position){.sequence = sequence, .time_ms = time_ms_of(event)};
        if (query->json)
            code |= query_print_json(event);
        else
            print_event(&query->screen, event);
    }
    int64_t last_sequence = number_of(body, "last_sequence");
    place->lost = !place->lost && last_sequence < place->sequence;
    place->sequence = last_sequence;
    return fflush(stdout) == 0 ? code : EXIT_FAILURE;
}

static int follow(struct query *query, struct event_position *place)
{
    int code = EXIT_SUCCESS;
    for (bool away = false; !code;) {
        (void)poll(NULL, 0, POLL_MS);
        char path[64];
        (void)snprintf(path, sizeof path, "/events?after=%" PRId64,
                       place->lost ? 0 : place->sequence);
        struct http_reply answer;
        if (http_client_call(query->client, "GET", path, NULL, QUERY_TIMEOUT_MS, &answer) &&
            query_check(&answer, "events")) {
            away = false;
            code = print_new(query, answer.body, place);
        } else if (http_reply_is_outage(&answer)) {
            if (!away)
                ctl_say("waiting: %s", answer.fault.message);
            away = place->lost = true;
        } else {
            code = query_fail(query, &answer);
        }
        cJSON_Delete(answer.body);
    }
    return code;
}

static int act(struct query *query)
{
    cJSON *body = NULL;
    struct event_position place = {0};
    int code = query_get(query, "/events", "events", &body);
    if (!code)
        code =
            query->json && !query->follow ? query_print_json(body) : print_new(query, body, &place);
    cJSON_Delete(body);
    return !code && query->follow ? follow(query, &place) : code;
}

static int events(struct http_client_settings *settings, int argc, char **argv)
{
    return query_run(&(struct query_form){help, options, .act = act}, settings, argc, argv);
}

const struct command events_command = {"events", "show recent decisions", events};
