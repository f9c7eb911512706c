#include "ctl/import/llama_swap.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "ctl/import/llama_server.h"
#include "ctl/import/macros.h"
#include "ctl/import/swap_filters.h"
#include "ctl/import/yaml_tree.h"

#define AS_MANY_AS_FIT "roomd keeps as many models loaded as fit; see pinned and priority"

/* What is said about keys that no setting stands for. NULL: nothing is lost. */
static const struct {
    const char *key, *remark;
} remarks[] = {
    {"startPort", NULL},
    {"healthCheckTimeout", NULL},
    {"checkEndpoint", NULL},
    {"proxy", NULL},
    {"useModelName", NULL},
    {"logTimeFormat", NULL},
    {"logToStdout", NULL},
    {"logRequests", NULL},
    {"metricsMaxInMemory", NULL},
    {"timeouts", NULL},
    {"apiKeys", "put the keys in a file, one to a line, and name it in api_key_file"},
    {"matrix", AS_MANY_AS_FIT},
    {"routing", AS_MANY_AS_FIT},
    {"profiles", "a name in roomd stands for one model; see alias"},
    {"peers", "roomd does not pass requests on to other hosts"},
    {"concurrencyLimit", "requests past parallel wait their turn, up to max_queue"},
    {"cmdStop", "roomd ends an engine with SIGTERM"},
    {"name", "roomd lists a model by its id"},
    {"description", "roomd lists a model by its id"},
    {"metadata", "roomd lists only what it knows of a model"},
    {"sendLoadingState", "a stream gets heartbeats while its model loads, and no text"},
    {"captureBuffer", "roomd keeps no request's text"},
    {"includeAliasesInList", "/v1/models has the aliases inside each model"},
};

/* Each key that is read is taken out of its mapping, so that what is left can be named. */
static void consume(cJSON *mapping, const char *key)
{
    cJSON_DeleteItemFromObjectCaseSensitive(mapping, key);
}

static const char *scalar(const cJSON *mapping, const char *key)
{
    const cJSON *item = json_get(mapping, key);
    return item ? item->valuestring : NULL;
}

static bool is_on(const cJSON *mapping, const char *key)
{
    const char *text = scalar(mapping, key);
    return text &&
           (!strcasecmp(text, "true") || !strcasecmp(text, "yes") || !strcasecmp(text, "on"));
}

static bool is_off(const cJSON *item)
{
    const char *text = item->valuestring;
    return text ? !*text || strcmp(text, "false") == 0 || strcmp(text, "0") == 0 : !item->child;
}

static void name_the_rest(struct conf_section *section, const cJSON *mapping, const char *prefix)
{
    for (const cJSON *item = cJSON_IsObject(mapping) ? mapping->child : NULL; item;
         item = item->next) {
        const char *remark = "roomd has no setting for it";
        for (size_t i = 0; i < COUNT_OF(remarks); i++)
            if (strcmp(remarks[i].key, item->string) == 0)
                remark = remarks[i].remark;
        const char *origin = draft_format(section->draft, "%s%s", prefix, item->string);
        if (remark && !is_off(item))
            section_lose(section, origin, "%s", remark);
        else
            section_skip(section, origin);
    }
}

static void carry(struct conf_section *section, cJSON *mapping, const char *from, const char *key)
{
    const char *text = scalar(mapping, from);
    if (!text)
        return;
    if (*text)
        section_set(section, from, key, text);
    consume(mapping, from);
}

static void carry_ttl(struct conf_section *section, cJSON *mapping, const char *from)
{
    const char *seconds = scalar(mapping, from);
    if (!seconds)
        return;
    if (strcmp(seconds, "-1") != 0)
        section_set(section, from, "idle_ttl",
                    strcmp(seconds, "0") == 0 ? "never"
                                              : draft_format(section->draft, "%ss", seconds));
    consume(mapping, from);
}

/* ---- Servers other than llama-server ---- */

/* roomd chooses the port, so the one that `proxy` names gives way to ${PORT}. */
static void free_port(struct conf_draft *draft, struct command_line *line, const char *proxy)
{
    const char *colon = proxy ? strrchr(proxy, ':') : NULL;
    size_t port_bytes = colon ? strspn(colon + 1, "0123456789") : 0;
    if (!port_bytes)
        return;
    const char *port = draft_format(draft, "%.*s", (int)port_bytes, colon + 1);
    for (size_t i = 1; i < line->count; i++) {
        const char *word = line->words[i];
        const char *at = strstr(word, port);
        bool is_about_port = strstr(word, "port") || strstr(line->words[i - 1], "port") ||
                             strchr(word, ':') || strcmp(word, port) == 0;
        if (!at || !is_about_port || (at > word && !strchr("=: ", at[-1])) ||
            isalnum((unsigned char)at[port_bytes]))
            continue;
        /* In a container's -p 8000:8000 only the host's side changes, and so nothing after it. */
        line->words[i] =
            draft_format(draft, "%.*s${PORT}%s", (int)(at - word), word, at + port_bytes);
        return;
    }
}

static void take_variable_of(struct conf_section *model, const char *variable)
{
    section_set(model, draft_format(model->draft, "%.*s", (int)strcspn(variable, "="), variable),
                "environment", variable);
}

static void take_external(struct conf_section *model, struct command_line *line, cJSON *entry,
                          const cJSON *root)
{
    struct conf_draft *draft = model->draft;
    if (!strstr(command_line_join(draft, line, 0), "${PORT}"))
        free_port(draft, line, scalar(entry, "proxy"));
    size_t first = 0;
    while (first + 1 < line->count && word_is_variable(line->words[first]))
        take_variable_of(model, line->words[first++]);
    const char *command = command_line_join(draft, line, first);
    section_set(model, "cmd", "command", command);
    const cJSON *variables = json_get(entry, "env");
    const cJSON *variable = NULL;
    cJSON_ArrayForEach (variable, variables)
        take_variable_of(model, variable->valuestring ? variable->valuestring : "");
    carry(model, entry, "checkEndpoint", "ready_path");
    carry(model, entry, "useModelName", "upstream_model");
    const char *timeout = scalar(entry, "healthCheckTimeout");
    timeout = timeout ? timeout : scalar(root, "healthCheckTimeout");
    if (timeout)
        section_set(model, "healthCheckTimeout", "ready_timeout",
                    draft_format(draft, "%ss", timeout));
    consume(entry, "healthCheckTimeout");
    model->unfinished = true;
    section_lose(model, line->words[first],
                 "roomd must know the memory that another server needs; add device_bytes and "
                 "host_bytes, and take the ';' off these lines");
    if (!strstr(command, "${PORT}"))
        section_lose(model, "proxy", "the command must listen on 127.0.0.1:${PORT}");
    if (json_get(entry, "filters"))
        section_lose(model, "filters", "an external engine gets each request as it came");
    consume(entry, "filters");
}

/* ---- A model ---- */

static void take_command(struct conf_section *model, cJSON *entry, const cJSON *root)
{
    struct command_line line;
    struct fault fault;
    const char *text = scalar(entry, "cmd");
    if (command_line_split(model->draft, text ? text : "", &line, &fault) < 0) {
        section_lose(model, "cmd", "%s", fault.message);
        model->unfinished = true;
    } else if (command_line_find_flags(&line)) {
        llama_server_translate(model, &line, json_get(entry, "env"));
        consume(entry, "env");
    } else {
        take_external(model, &line, entry, root);
        consume(entry, "env");
    }
    consume(entry, "cmd");
}

static void take_aliases(struct conf_section *model, const cJSON *aliases)
{
    for (const cJSON *item = aliases && aliases->child ? aliases->child : aliases; item;
         item = item == aliases ? NULL : item->next) {
        const char *name = item->valuestring ? item->valuestring : scalar(item, "id");
        if (name && draft_find_model(model->draft, name) != model)
            section_set(model, draft_format(model->draft, "alias '%s'", name), "alias", name);
    }
}

static void expand(struct conf_section *model, cJSON *entry, const cJSON *root)
{
    cJSON *own = cJSON_DetachItemFromObjectCaseSensitive(entry, "macros");
    struct macro_scope scope = {own, json_get(root, "macros"), model->name};
    for (cJSON *item = entry->child; item; item = item->next) {
        struct fault fault;
        if (macros_expand(&scope, item, &fault) == 0)
            continue;
        section_lose(model, item->string, "%s", fault.message);
        model->unfinished |= strcmp(item->string, "cmd") == 0 || strcmp(item->string, "env") == 0;
    }
    cJSON_Delete(own);
}

static void take_model(struct conf_section *model, cJSON *entry, const cJSON *root)
{
    if (!cJSON_IsObject(entry)) {
        section_lose(model, "the model", "it has no cmd");
        model->unfinished = true;
        return;
    }
    expand(model, entry, root);
    take_command(model, entry, root);
    take_aliases(model, json_get(entry, "aliases"));
    consume(entry, "aliases");
    carry_ttl(model, entry, "ttl");
    if (is_on(entry, "unlisted"))
        section_set(model, "unlisted", "listed", "false");
    consume(entry, "unlisted");
    swap_filters_translate(model, json_get(entry, "filters"));
    consume(entry, "filters");
    name_the_rest(model, entry, "");
}

/* ---- The file ---- */

static void switch_on(struct conf_draft *draft, const cJSON *names, const char *origin,
                      const char *key)
{
    const cJSON *name = NULL;
    cJSON_ArrayForEach (name, names) {
        const char *text = name->valuestring ? name->valuestring : "";
        struct conf_section *model = draft_find_model(draft, text);
        if (model)
            section_set(model, origin, key, "true");
        else
            section_lose(&draft->daemon, origin, "there is no model '%s'", text);
    }
}

static void take_groups(struct conf_draft *draft, const cJSON *groups)
{
    for (const cJSON *group = cJSON_IsObject(groups) ? groups->child : NULL; group;
         group = group->next) {
        const char *origin = draft_format(draft, "group '%s'", group->string);
        const cJSON *members = json_get(group, "members");
        const cJSON *swap = json_get(group, "swap");
        /* Members that take turns need not fit together, so they cannot all be pinned. */
        bool take_turns = (!swap || is_on(group, "swap")) && cJSON_GetArraySize(members) > 1;
        if (is_on(group, "persistent") && !take_turns)
            switch_on(draft, members, origin, "pinned");
        else
            section_lose(&draft->daemon, origin, AS_MANY_AS_FIT);
    }
}

static void take_hooks(struct conf_draft *draft, cJSON *hooks)
{
    cJSON *startup = cJSON_GetObjectItemCaseSensitive(hooks, "on_startup");
    switch_on(draft, json_get(startup, "preload"), "hooks.on_startup.preload", "preload");
    consume(startup, "preload");
    name_the_rest(&draft->daemon, startup, "hooks.on_startup.");
    consume(hooks, "on_startup");
    name_the_rest(&draft->daemon, hooks, "hooks.");
}

static void take_models(struct conf_draft *draft, cJSON *models, const cJSON *root)
{
    /* Every id first, so that no alias takes a later model's. */
    struct conf_section *sections[DRAFT_SECTIONS_MAX];
    cJSON *entries[DRAFT_SECTIONS_MAX];
    size_t count = 0;
    for (cJSON *entry = models->child; entry; entry = entry->next) {
        struct conf_section *section = draft_add_model(draft, entry->string);
        if (!section)
            continue;
        entries[count] = entry;
        sections[count++] = section;
    }
    for (size_t i = 0; i < count; i++)
        take_model(sections[i], entries[i], root);
}

int llama_swap_import(struct conf_draft *draft, const char *text, size_t size_bytes,
                      struct fault *fault)
{
    cJSON *root = yaml_tree_parse(text, size_bytes, fault);
    if (!root)
        return -1;
    cJSON *models = cJSON_GetObjectItemCaseSensitive(root, "models");
    if (!cJSON_IsObject(models)) {
        cJSON_Delete(root);
        return fault_set(fault, FAULT_INVALID,
                         "it has no 'models:' with a model under it, as llama-swap's files do");
    }
    take_models(draft, models, root);
    take_groups(draft, json_get(root, "groups"));
    take_hooks(draft, cJSON_GetObjectItemCaseSensitive(root, "hooks"));
    carry_ttl(&draft->daemon, root, "globalTTL");
    const char *level = scalar(root, "logLevel");
    if (level)
        section_set(&draft->daemon, "logLevel", "log_level",
                    strcasecmp(level, "warn") == 0 ? "warning" : level);
    static const char *const taken[] = {"models", "macros", "groups", "hooks", "logLevel"};
    for (size_t i = 0; i < COUNT_OF(taken); i++)
        consume(root, taken[i]);
    name_the_rest(&draft->daemon, root, "");
    cJSON_Delete(root);
    return 0;
}
