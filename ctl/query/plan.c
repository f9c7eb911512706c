/* roomctl plan: what a model needs, and whether it fits. */
#include "ctl/query/query.h"

static const struct option options[] = {
    {"context", required_argument, NULL, OPTION_CONTEXT},
    QUERY_OPTIONS,
};

static const char help[] =
    "usage: roomctl plan MODEL [--context N] [--json]\n"
    "\n"
    "Shows what a model needs and whether it fits now, and loads nothing.\n"
    "Exits 75 if it does not fit.\n"
    "\n"
    "  --context N          try this context, such as 8192 or 32k\n" QUERY_JSON_HELP;

static void add_need(struct columns *table, enum style style, const char *label, const cJSON *need,
                     bool on_device)
{
    columns_add(table, style, "%s", label);
    columns_add(table, style, "%s", on_device ? size_of(need, "device_bytes").text : "");
    columns_add(table, style, "%s", size_of(need, "host_bytes").text);
}

static int print_breakdown(struct query *query, const cJSON *plan)
{
    static const struct column columns[] = {{"PART", false}, {"DEVICE", true}, {"HOST", true}};
    struct columns table = {.columns = columns, .column_count = COUNT_OF(columns)};
    bool on_device = number_of(plan, "device_bytes");
    const cJSON *parts = json_get(plan, "breakdown");
    const cJSON *part = NULL;
    cJSON_ArrayForEach (part, parts)
        if (part->string && (number_of(part, "device_bytes") || number_of(part, "host_bytes")))
            add_need(&table, STYLE_PLAIN, part->string, part, on_device);
    add_need(&table, STYLE_BOLD, "total", plan, on_device);
    return query_print_table(query, &table);
}

static void print_holders(struct screen *screen, const char *label, const cJSON *holders)
{
    if (!cJSON_GetArraySize(holders))
        return;
    screen_words(screen, STYLE_PLAIN, "%s", label);
    const cJSON *holder = NULL;
    cJSON_ArrayForEach (holder, holders)
        screen_words(screen, STYLE_PLAIN, "'%s' (%s, %s)%s", json_get_text(holder, "name"),
                     size_of(holder, "bytes").text, json_get_text(holder, "why"),
                     holder->next ? "," : ".");
    screen_end_line(screen);
}

static void print_verdict(struct screen *screen, const cJSON *plan, bool fits)
{
    if (fits)
        screen_words(screen, STYLE_GREEN, "It fits%s.",
                     cJSON_GetArraySize(json_get(plan, "would_evict")) ? " once others make way"
                                                                       : "");
    else if (number_of(plan, "over_budget_bytes"))
        screen_words(screen, STYLE_RED, "No room: %s over budget.",
                     size_of(plan, "over_budget_bytes").text);
    else
        screen_words(screen, STYLE_RED, "It would be refused: no usable term covers it.");
    if (json_get(plan, "headroom_bytes"))
        screen_words(screen, STYLE_PLAIN, "Headroom now %s, bound by %s.",
                     size_of(plan, "headroom_bytes").text, json_get_text(plan, "bound_by"));
    screen_end_line(screen);
    print_holders(screen, "It would evict", json_get(plan, "would_evict"));
    print_holders(screen, "The room is held by", json_get(plan, "holders"));
    if (!fits && cJSON_IsTrue(json_get(plan, "may_split"))) {
        screen_words(screen, STYLE_YELLOW, "That is on this host alone: a load tries its peers.");
        screen_end_line(screen);
    }
    if (json_get(plan, "fits_with_context")) {
        screen_words(screen, STYLE_PLAIN, "It would fit with context %s.",
                     count_of(plan, "fits_with_context").text);
        screen_end_line(screen);
    }
}

static void print_shape(struct screen *screen, const cJSON *shape)
{
    if (!shape)
        return;
    screen_words(screen, STYLE_PLAIN, "It has parallel %s, kv_layout %s and ubatch_size %s. %s",
                 count_of(shape, "parallel").text, json_get_text(shape, "kv_layout"),
                 count_of(shape, "ubatch_size").text, json_get_text(shape, "reason"));
    screen_end_line(screen);
}

static void print_lookup_table(struct screen *screen, const cJSON *table)
{
    if (!table)
        return;
    screen_words(screen, STYLE_PLAIN,
                 "Its lookup table of %s stays on disk. The overhead includes %s of page cache for "
                 "the rows in use.",
                 size_of(table, "disk_bytes").text, size_of(table, "cache_bytes").text);
    screen_end_line(screen);
}

static int print_plan(struct query *query, const cJSON *plan, bool fits)
{
    struct screen *screen = &query->screen;
    screen_words(screen, STYLE_BOLD, "'%s' needs %s%s%s, on %s", json_get_text(plan, "id"),
                 size_of(plan, "required_bytes").text,
                 json_get(plan, "context") ? " at context " : "", count_of(plan, "context").text,
                 json_get_text(plan, "backend"));
    screen_end_line(screen);
    screen_end_line(screen);
    int code = print_breakdown(query, plan);
    screen_end_line(screen);
    print_lookup_table(screen, json_get(plan, "lookup_table"));
    print_shape(screen, json_get(plan, "shape"));
    print_verdict(screen, plan, fits);
    return code;
}

static int act(struct query *query)
{
    cJSON *plan = NULL;
    int code = query_model(query, "GET", query->model, "plan", &plan);
    bool fits = cJSON_IsTrue(json_get(plan, "fits"));
    if (!code)
        code = query->json ? query_print_json(plan) : print_plan(query, plan, fits);
    cJSON_Delete(plan);
    return code || fits ? code : CTL_EXIT_NO_ROOM;
}

static int plan(struct http_client_settings *settings, int argc, char **argv)
{
    return query_run(&(struct query_form){help, options, .takes_model = true, act}, settings, argc,
                     argv);
}

const struct command plan_command = {"plan", "show what a model needs, and whether it fits", plan};
