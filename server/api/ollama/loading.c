/* What a request says about its model's load: keep_alive, num_ctx, and having no input at all. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "server/api/manage/manage.h"
#include "server/api/ollama/ollama.h"

enum {
    LOAD_BODY_MAX_BYTES = 64 << 10, /* a larger body is taken to have input, and is parsed once */
    AT_ONCE_MS = 1,                 /* keep_alive 0, since 0 is unset */
};

#define KEEP_ALIVE_MAX_MS 1e12 /* 31 years; more is for ever */

/* Go's durations, such as "1h30m" and "-1s", and also days and bare seconds. NAN if it is none. */
static double parse_duration_ms(const char *text)
{
    static const struct {
        const char *name;
        double ms;
    } UNITS[] = {{"ns", 1e-6}, {"us", 1e-3}, {"\xC2\xB5s", 1e-3}, {"ms", 1},
                 {"s", 1e3},   {"m", 6e4},   {"h", 36e5},         {"d", 864e5}};
    double sign = *text == '-' ? -1 : 1;
    text += *text == '-' || *text == '+';
    double total_ms = 0;
    for (bool first = true; first || *text; first = false) {
        char *end = NULL;
        double number = strtod(text, &end);
        if (end == text || end != text + strspn(text, "0123456789."))
            return NAN;
        if (first && !*end)
            return sign * number * 1000;
        size_t unit_bytes = strcspn(end, "0123456789.");
        size_t i = 0;
        while (i < COUNT_OF(UNITS) && (strlen(UNITS[i].name) != unit_bytes ||
                                       strncmp(end, UNITS[i].name, unit_bytes) != 0))
            i++;
        if (i == COUNT_OF(UNITS))
            return NAN;
        total_ms += number * UNITS[i].ms;
        text = end + unit_bytes;
    }
    return sign * total_ms;
}

/* As in struct admission_request. */
static int64_t read_keep_alive(const struct fields *body)
{
    const cJSON *item = field_item(body, "keep_alive");
    if (!item || (cJSON_IsString(item) && !*item->valuestring))
        return 0;
    double ms = cJSON_IsString(item) ? parse_duration_ms(item->valuestring)
                                     : 1000 * cJSON_GetNumberValue(item);
    if (isnan(ms)) {
        fields_refuse(body, "keep_alive",
                      "must be a number of seconds, or a duration such as \"10m\" or \"1h30m\"");
        return 0;
    }
    return ms < 0 || ms > KEEP_ALIVE_MAX_MS ? CLOCK_NEVER : MAX((int64_t)ms, AT_ONCE_MS);
}

void ollama_read_load_wishes(const struct fields *body, struct inference *request)
{
    request->keep_alive_ms = read_keep_alive(body);
    struct fields options = fields_child(body, "options");
    request->wished_context = (int32_t)field_int(&options, "num_ctx", -1, INT32_MAX, 0);
    request->wished_context_field = "options.num_ctx";
}

static bool is_empty(const cJSON *body, const char *name)
{
    const cJSON *item = json_get(body, name);
    return !item || (cJSON_IsString(item) && !*item->valuestring) ||
           (cJSON_IsArray(item) && !item->child);
}

static bool lacks_input(const struct dialect *dialect, const cJSON *body)
{
    if (dialect == &OLLAMA_GENERATE)
        return is_empty(body, "prompt") && is_empty(body, "suffix") && is_empty(body, "images");
    if (dialect == &OLLAMA_CHAT)
        return is_empty(body, "messages");
    return is_empty(body, dialect == &OLLAMA_EMBED ? "input" : "prompt");
}

static cJSON *describe_outcome(const struct dialect *dialect, const char *model, bool unloaded)
{
    if (dialect == &OLLAMA_CHAT || dialect == &OLLAMA_GENERATE) {
        cJSON *line = ollama_create_line(dialect, model, true);
        json_add_text(line, "done_reason", unloaded ? "unload" : "load");
        return line;
    }
    cJSON *body = cJSON_CreateObject();
    json_add_text(body, "model", model);
    cJSON_AddArrayToObject(body, dialect == &OLLAMA_EMBED ? "embeddings" : "embedding");
    return body;
}

static void load_or_unload(struct exchange *exchange, const cJSON *tree)
{
    struct problem problem = {0};
    struct fields body = fields_root(tree, &problem.fault);
    const char *model = field_name(&body, "model");
    int64_t keep_alive_ms = read_keep_alive(&body);
    if (!fields_ok(&body)) {
        exchange_fail(exchange, &problem);
        return;
    }
    bool unloads = keep_alive_ms == AT_ONCE_MS;
    struct ticket *ticket =
        manage_model(exchange, unloads ? REQUEST_UNLOAD : REQUEST_LOAD, model, keep_alive_ms);
    if (ticket)
        exchange_send_json(exchange, 200,
                           describe_outcome(exchange->match.route->detail, model, unloads));
    ticket_close(ticket);
}

/* It leaves the body as it came, which an external engine may yet be sent. */
bool ollama_take_load(struct exchange *exchange)
{
    const struct buf *body = exchange_body(exchange);
    if (body->size_bytes > LOAD_BODY_MAX_BYTES)
        return false;
    struct fault flaw;
    cJSON *tree = json_parse(buf_text(body), body->size_bytes, &flaw);
    bool taken = cJSON_IsObject(tree) && lacks_input(exchange->match.route->detail, tree);
    if (taken)
        load_or_unload(exchange, tree);
    cJSON_Delete(tree);
    return taken;
}
