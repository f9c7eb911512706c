/* roomctl rm. The daemon only names the files: no key to its API can delete one. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ctl/query/query.h"
#include "ctl/remove/doomed.h"

static const struct option options[] = {
    {"yes", no_argument, NULL, OPTION_YES},
    QUERY_OPTIONS,
};

static const char help[] =
    "usage: roomctl rm MODEL [--yes] [--json]\n"
    "\n"
    "Deletes a model with all its parts, and its projector and prediction head unless\n"
    "another model uses them. It lists the files and asks first. Run it on the daemon's\n"
    "machine, as a user who may delete them. It never changes an Ollama store.\n"
    "\n"
    "  --yes                do not ask; MODEL must then be an id or an alias\n" QUERY_JSON_HELP;

static const cJSON *sharers_of(const cJSON *model)
{
    return json_get(cJSON_GetArrayItem(json_get(model, "files"), 0), "shared_with");
}

static int64_t total_bytes(const cJSON *deleted)
{
    int64_t sum_bytes = 0;
    const cJSON *file = NULL;
    cJSON_ArrayForEach (file, deleted)
        sum_bytes += number_of(file, "size_bytes");
    return sum_bytes;
}

static void print_plan(const cJSON *model, const cJSON *deleted, const cJSON *kept)
{
    struct screen screen = screen_open(stderr);
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, deleted) {
        screen_put(&screen, STYLE_RED, "delete");
        screen_put(&screen, STYLE_PLAIN, "  %s (%s)", json_get_text(item, "path"),
                   number_of(item, "size_bytes") ? size_of(item, "size_bytes").text : "a link");
        screen_end_line(&screen);
    }
    cJSON_ArrayForEach (item, kept) {
        screen_put(&screen, STYLE_PLAIN, "keep    %s (%s)", json_get_text(item, "path"),
                   json_get_text(item, "reason"));
        screen_end_line(&screen);
    }
    if (*json_get_text(model, "damage")) {
        screen_words(&screen, STYLE_YELLOW, "It cannot be served: %s",
                     json_get_text(model, "damage"));
        screen_end_line(&screen);
    }
    const cJSON *sharers = sharers_of(model);
    cJSON_ArrayForEach (item, sharers) {
        screen_put(&screen, STYLE_YELLOW, "'%s' uses the same weights.",
                   cJSON_IsString(item) ? item->valuestring : "");
        screen_end_line(&screen);
    }
}

static bool user_agrees(const char *id, int64_t size_bytes)
{
    struct screen screen = screen_open(stderr);
    screen_put(&screen, STYLE_BOLD, "Delete '%s' (%s)? [y/N] ", id, size_format(size_bytes).text);
    char line[64] = "";
    bool answered = fgets(line, sizeof line, stdin);
    if (!answered || !isatty(STDIN_FILENO))
        screen_end_line(&screen);
    char *word = line + strspn(line, " \t");
    word[strcspn(word, " \t\r\n")] = '\0';
    if (strcasecmp(word, "y") == 0 || strcasecmp(word, "yes") == 0)
        return true;
    ctl_say("nothing is deleted%s", answered ? "" : "; --yes deletes without asking");
    return false;
}

static int delete_files(const cJSON *deleted)
{
    const cJSON *file = NULL;
    cJSON_ArrayForEach (file, deleted) {
        if (unlink(json_get_text(file, "path")) < 0 && errno != ENOENT) {
            ctl_say("cannot delete %s: %s", json_get_text(file, "path"), strerror(errno));
            return EXIT_FAILURE;
        }
    }
    return EXIT_SUCCESS;
}

/* An engine that has a file open keeps its room on the disk. The unload comes after the deletion,
 * so that no request can load the model again in between. */
static int unload_deleted(const struct query *query, const cJSON *model)
{
    cJSON *budget = NULL;
    int code = query_get(query, "/budget", "models", &budget);
    const cJSON *records = json_get(budget, "models");
    const cJSON *record = NULL;
    const char *id = json_get_text(model, "id");
    cJSON_ArrayForEach (record, records) {
        cJSON *answer = NULL;
        if (strcmp(json_get_text(record, "id"), id) == 0 && json_get(record, "pid"))
            code = query_model(query, "POST", id, "unload", &answer);
        cJSON_Delete(answer);
    }
    cJSON_Delete(budget);
    return code;
}

/* NULL once it has said why there is none. */
static cJSON *make_plan(const cJSON *model)
{
    cJSON *plan = cJSON_CreateObject();
    json_add_text(plan, "id", json_get_text(model, "id"));
    cJSON *deleted = cJSON_AddArrayToObject(plan, "deleted");
    cJSON *kept = cJSON_AddArrayToObject(plan, "kept");
    struct fault fault;
    if (doomed_list(model, deleted, kept, &fault) == 0)
        return plan;
    ctl_say("%s", fault.message);
    cJSON_Delete(plan);
    return NULL;
}

/* The question may have stood for hours, while a download replaced a file. */
static bool still_holds(const cJSON *model, const cJSON *plan)
{
    cJSON *again = make_plan(model);
    bool same = cJSON_Compare(plan, again, true);
    if (!same)
        ctl_say("the files have changed since the question, so nothing is deleted");
    cJSON_Delete(again);
    return same;
}

static bool may_delete(const struct query *query, const cJSON *model, const cJSON *plan)
{
    const char *id = json_get_text(model, "id");
    if (!query->yes)
        return user_agrees(id, total_bytes(json_get(plan, "deleted"))) && still_holds(model, plan);
    if (cJSON_IsTrue(json_get(model, "named_exactly")))
        return true;
    ctl_say("nothing is deleted: --yes needs an id or an alias, such as '%s'", id);
    return false;
}

static int carry_out(struct query *query, const cJSON *model, const cJSON *plan)
{
    const char *id = json_get_text(model, "id");
    const cJSON *deleted = json_get(plan, "deleted");
    print_plan(model, deleted, json_get(plan, "kept"));
    if (!may_delete(query, model, plan) || delete_files(deleted))
        return EXIT_FAILURE;
    int code = unload_deleted(query, model);
    if (cJSON_IsTrue(json_get(model, "has_section")))
        ctl_say("[model %s] is still in the settings: take it out, and run `roomctl reload`", id);
    if (query->json)
        return code ? code : query_print_json(plan);
    screen_words(&query->screen, STYLE_PLAIN, "'%s' is deleted", id);
    screen_end_line(&query->screen);
    return code;
}

static int act(struct query *query)
{
    cJSON *model = NULL;
    int code = query_model(query, "GET", query->model, "files", &model);
    if (code)
        return code;
    cJSON *plan = make_plan(model);
    code = plan ? carry_out(query, model, plan) : EXIT_FAILURE;
    cJSON_Delete(plan);
    cJSON_Delete(model);
    return code;
}

static int remove_model(struct http_client_settings *settings, int argc, char **argv)
{
    return query_run(&(struct query_form){help, options, .takes_model = true, act}, settings, argc,
                     argv);
}

const struct command rm_command = {"rm", "delete a model's files", remove_model};
