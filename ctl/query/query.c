#include "ctl/query/query.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unictype.h>
#include <unistr.h>

/* As in the settings, 32k is 32,768. */
static bool parse_context(const char *text, int32_t *out)
{
    char *end = NULL;
    long long tokens = strtoll(text, &end, 10);
    long long unit = strcasecmp(end, "k") == 0 ? 1024 : 1;
    if ((*end && unit == 1) || tokens < 1 || tokens > INT32_MAX / unit) {
        ctl_say("--context: '%s' is not a number of tokens, such as 8192 or 32k", text);
        return false;
    }
    *out = (int32_t)(tokens * unit);
    return true;
}

static bool take_operands(const struct query_form *form, struct query *query, char *const *argv)
{
    char *const *operand = argv + optind;
    if (form->takes_model && !query->all) {
        query->model = *operand++;
        if (!query->model || !query->model[0]) {
            ctl_say("%s needs a model; `roomctl models` lists them", argv[0]);
            return false;
        }
    }
    if (*operand)
        ctl_say("'%s' is one word too many; see --help", *operand);
    return !*operand;
}

int query_run(const struct query_form *form, struct http_client_settings *settings, int argc,
              char **argv)
{
    static const struct option plain[] = {QUERY_OPTIONS};
    const struct option *options = form->options ? form->options : plain;
    struct query query = {.screen = screen_open(stdout)};
    for (int option;
         (option = command_next_option_anywhere(settings, argc, argv, options)) != OPTION_END;) {
        if (option == OPTION_HELP)
            return command_print_help(form->help);
        if (option == OPTION_INVALID ||
            (option == OPTION_CONTEXT && !parse_context(optarg, &query.context)))
            return CTL_EXIT_USAGE;
        query.json |= option == OPTION_JSON;
        query.yes |= option == OPTION_YES;
        query.all |= option == OPTION_ALL;
        query.follow |= option == OPTION_FOLLOW;
    }
    if (!take_operands(form, &query, argv))
        return CTL_EXIT_USAGE;
    struct fault fault;
    query.client = command_open_client(*settings, &fault);
    if (!query.client) {
        ctl_say("%s", fault.message);
        return CTL_EXIT_USAGE;
    }
    int code = form->act(&query);
    http_client_close(query.client);
    return code;
}

static int out_of_memory(void)
{
    ctl_say("out of memory");
    return EXIT_FAILURE;
}

int query_fail(const struct query *query, struct http_reply *answer)
{
    int code = http_reply_is_refusal(answer) ? CTL_EXIT_NO_ROOM : CTL_EXIT_UNAVAILABLE;
    ctl_say("%s", answer->fault.message);
    if (query->json && json_get(answer->body, "error"))
        (void)query_print_json(answer->body);
    cJSON_Delete(answer->body);
    answer->body = NULL;
    return code;
}

bool query_check(struct http_reply *answer, const char *member)
{
    bool found = json_get(answer->body, member);
    if (!found)
        fault_set(&answer->fault, FAULT_INVALID, "the answer has no '%s': is it roomd?", member);
    return found;
}

static int call(const struct query *query, const char *method, const char *path, int64_t timeout_ms,
                const char *member, cJSON **out)
{
    struct http_reply answer;
    if (!http_client_call(query->client, method, path, NULL, timeout_ms, &answer) ||
        !query_check(&answer, member))
        return query_fail(query, &answer);
    *out = answer.body;
    return EXIT_SUCCESS;
}

int query_get(const struct query *query, const char *path, const char *member, cJSON **out)
{
    return call(query, "GET", path, QUERY_TIMEOUT_MS, member, out);
}

struct buf query_model_path(const char *prefix, const char *id)
{
    char *escaped = curl_easy_escape(NULL, id, 0);
    struct buf path = {.failed = !escaped};
    if (escaped)
        buf_printf(&path, "%s%s", prefix, escaped);
    curl_free(escaped);
    return path;
}

int query_model(const struct query *query, const char *method, const char *id, const char *action,
                cJSON **out)
{
    struct buf path = query_model_path("/models/", id);
    buf_printf(&path, "/%s", action);
    if (query->context)
        buf_printf(&path, "?context=%" PRId32, query->context);
    int code = path.failed ? out_of_memory() : call(query, method, path.data, 0, "id", out);
    buf_free(&path);
    return code;
}

int query_print_json(const cJSON *tree)
{
    char *text = json_take_failure() ? NULL : cJSON_PrintUnformatted(tree);
    if (!text)
        return out_of_memory();
    /* JSON lets DEL and the C1 controls stand unescaped, and terminals obey them. */
    ucs4_t code = 0;
    for (const uint8_t *at = (uint8_t *)text, *next; (next = u8_next(&code, at)); at = next) {
        if (uc_is_cntrl(code))
            printf("\\u%04" PRIx32, code);
        else
            fwrite(at, 1, (size_t)(next - at), stdout);
    }
    putchar('\n');
    cJSON_free(text);
    return EXIT_SUCCESS;
}

int query_print_table(struct query *query, struct columns *table)
{
    return columns_print(table, &query->screen) ? EXIT_SUCCESS : out_of_memory();
}

int64_t number_of(const cJSON *object, const char *name)
{
    int64_t value = 0;
    return json_to_int(json_get(object, name), &value) ? value : 0;
}

struct size_text size_of(const cJSON *object, const char *name)
{
    return json_get(object, name) ? size_format(number_of(object, name)) : (struct size_text){""};
}

struct size_text count_of(const cJSON *object, const char *name)
{
    struct size_text count = {""};
    if (json_get(object, name))
        (void)snprintf(count.text, sizeof count.text, "%" PRId64, number_of(object, name));
    return count;
}

enum style state_style(const char *state)
{
    if (strcmp(state, "ready") == 0)
        return STYLE_GREEN;
    if (strcmp(state, "failed") == 0)
        return STYLE_RED;
    return strcmp(state, "unloaded") == 0 ? STYLE_DIM : STYLE_YELLOW;
}

const char *query_charged_to(const cJSON *model)
{
    const char *name = json_get_string(model, "charged_to");
    return name && strcmp(name, json_get_text(model, "id")) != 0 ? name : NULL;
}
