#include "ctl/import/llama_server.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "admission/catalog/file_names.h"
#include "base/text.h"
#include "config/checks.h"
#include "config/config.h"
#include "config/llama_flags.h"
#include "config/value.h"
#include "ctl/import/hub_cache.h"

enum {
    ALL_LAYERS = 99, /* the usual way to say "all" */
};

struct given_flag {
    const char *name;   /* with '-' for '_' */
    const char *value;  /* or NULL */
    const char *origin; /* both, for a note */
    const struct llama_flag *known;
};

struct translation {
    struct conf_draft *draft;
    struct conf_section *model;
    struct conf_section *daemon; /* NULL behind a proxy */
    const struct command_line *line;
    size_t first_flag;
    /* Flags that mean something only together with others. */
    const char *host, *port, *key_type, *value_type, *repository, *repository_file;
};

static bool is(const struct given_flag *flag, const char *name, const char *other_name)
{
    return strcmp(flag->name, name) == 0 || strcmp(flag->name, other_name) == 0;
}

static bool says(const struct given_flag *flag, const char *value)
{
    return flag->value && strcasecmp(flag->value, value) == 0;
}

static const char *host_path(const struct translation *work, const char *path)
{
    return command_line_host_path(work->draft, work->line, work->first_flag, path);
}

/* ---- Flags whose values roomd writes in another way ---- */

static void take_list(struct translation *work, const struct given_flag *flag)
{
    const char *key = flag->known->key;
    for (const char *at = flag->value; *(at += strspn(at, ", ")); at += strcspn(at, ",")) {
        const char *item = draft_format(work->draft, "%.*s", (int)strcspn(at, ","), at);
        if (strcmp(key, "lora") == 0)
            section_set(work->model, flag->origin, key, host_path(work, item));
        else if (draft_find_model(work->draft, item) != work->model)
            section_set(work->model, flag->origin, key, item);
    }
}

static void take_reasoning(struct translation *work, const struct given_flag *flag)
{
    bool is_budget = is(flag, "--reasoning-budget", "");
    /* To llama-server, `--reasoning auto` turns a template's switch on, as `on` does. */
    if ((says(flag, "auto") && (is_budget || is(flag, "--reasoning-effort", ""))) ||
        says(flag, "default") || says(flag, "-1"))
        section_skip(work->model, flag->origin);
    else if (says(flag, "off") || says(flag, "0") || says(flag, "false"))
        section_set(work->model, flag->origin, "reasoning_effort", "none");
    else if (is_budget)
        section_lose(work->model, flag->origin, "roomd has no default budget for thinking");
    else if (is(flag, "--reasoning-effort", ""))
        section_set(work->model, flag->origin, "reasoning_effort", flag->value ? flag->value : "");
    else
        section_add_variables(work->model, flag->origin, "{\"enable_thinking\": true}");
}

static void take_layers(struct translation *work, const struct given_flag *flag)
{
    if (flag->value && isdigit((unsigned char)*flag->value) &&
        strtol(flag->value, NULL, 10) < ALL_LAYERS)
        section_lose(work->model, flag->origin, "%s", flag->known->remark);
    else
        section_skip(work->model, flag->origin);
}

/* False if the flag needs nothing but its row of the table. */
static bool take_special(struct translation *work, const struct given_flag *flag)
{
    const char *key = flag->known->key && flag->value ? flag->known->key : "";
    const char *value = flag->value ? flag->value : "";
    if (flag->known == llama_flag_find("--reasoning"))
        take_reasoning(work, flag);
    else if (flag->known == llama_flag_find("-ngl"))
        take_layers(work, flag);
    else if (strcmp(key, "alias") == 0 && !work->daemon)
        section_skip(work->model, flag->origin); /* the proxy did not route by it */
    else if (strcmp(key, "alias") == 0 || strcmp(key, "lora") == 0)
        take_list(work, flag);
    else if (strcmp(key, "chat_template_kwargs") == 0)
        section_add_variables(work->model, flag->origin, value);
    else if (strcmp(key, "context") == 0 && says(flag, "0"))
        section_set(work->model, flag->origin, key, "max");
    else if (strcmp(key, "speculation") == 0)
        section_set(work->model, flag->origin, key, says(flag, "none") ? "off" : "auto");
    else if (strcmp(key, "load_mode") == 0)
        section_set(work->model, flag->origin, key, says(flag, "dio") ? "direct" : "auto");
    else if (is(flag, "--rope-scale", "") && strtod(value, NULL) > 0)
        section_set(work->model, flag->origin, key,
                    draft_format(work->draft, "%.9g", 1 / strtod(value, NULL)));
    else
        return false;
    return true;
}

static bool put_aside(struct translation *work, const struct given_flag *flag)
{
    const char **place = NULL;
    if (is(flag, "-ctk", "--cache-type-k"))
        place = &work->key_type;
    else if (is(flag, "-ctv", "--cache-type-v"))
        place = &work->value_type;
    else if (is(flag, "-hf", "--hf-repo") || is(flag, "-hfr", ""))
        place = &work->repository;
    else if (is(flag, "-hff", "--hf-file"))
        place = &work->repository_file;
    else if (work->daemon && is(flag, "--host", "--port"))
        place = is(flag, "--host", "") ? &work->host : &work->port;
    if (place && flag->value)
        *place = flag->value;
    return place && flag->value;
}

/* ---- Any flag ---- */

static void take_setting(struct translation *work, const struct given_flag *flag)
{
    struct fault fault;
    const char *key = flag->known->key;
    const struct setting *setting = setting_find(key, false, &fault);
    const char *value = flag->value ? flag->value : flag->known->value;
    bool is_daemons = setting && setting->scope == SCOPE_DAEMON;
    /* -1 is llama-server's "auto" or "no limit". */
    bool is_default = setting && setting->word && setting->min >= 0 && says(flag, "-1");
    if (is_default || (is_daemons && !work->daemon)) {
        section_skip(work->model, flag->origin);
        return;
    }
    if (value && setting && (setting->type == SETTING_PATH || setting->may_be_gguf))
        value = host_path(work, value);
    section_set(is_daemons ? work->daemon : work->model, flag->origin, key, value ? value : "");
}

static void take_flag(struct translation *work, const char *name, const char *value)
{
    struct given_flag flag = {.value = value, .known = llama_flag_find(name)};
    char plain[64];
    COPY_TEXT(plain, name);
    for (char *at = plain; (at = strchr(at, '_'));)
        *at = '-';
    flag.name = plain;
    bool is_secret = is(&flag, "--api-key", "--hf-token") || is(&flag, "-hft", "");
    flag.origin = value && !is_secret ? draft_format(work->draft, "%s %s", name, value) : name;
    if (!flag.known)
        section_lose(work->model, flag.origin, "roomd has no setting for it");
    else if (put_aside(work, &flag) || take_special(work, &flag))
        return;
    else if (flag.known->key)
        take_setting(work, &flag);
    else if (flag.known->needless)
        section_skip(work->model, flag.origin);
    else
        section_lose(work->model, flag.origin, "%s", flag.known->remark);
}

static bool is_flag(const char *word)
{
    return word[0] == '-' && (isalpha((unsigned char)word[1]) || word[1] == '-');
}

/* llama-server has no operands, so a word that is no flag is the value of the one before it. */
static void take_flags(struct translation *work)
{
    for (const char *const *word = work->line->words + work->first_flag; *word;) {
        const char *name = *word++;
        const char *equals = strchr(name, '=');
        if (!is_flag(name)) {
            section_lose(work->model, name, "it is not a flag, nor the value of one");
        } else if (equals) {
            take_flag(work, draft_format(work->draft, "%.*s", (int)(equals - name), name),
                      equals + 1);
        } else {
            const char *value = *word && !is_flag(*word) ? *word++ : NULL;
            if (value && strcmp(name, "--lora-scaled") == 0 && *word && !is_flag(*word))
                value = draft_format(work->draft, "%s:%s", value, *word++);
            take_flag(work, name, value);
        }
    }
}

/* llama-server reads LLAMA_ARG_CTX_SIZE as --ctx-size. */
static void take_flag_variable(struct translation *work, const char *name, const char *value)
{
    char flag[64];
    (void)snprintf(flag, sizeof flag, "--%.60s", name + strlen("LLAMA_ARG_"));
    for (char *at = flag; *at; at++)
        *at = (char)(*at == '_' ? '-' : tolower((unsigned char)*at));
    const struct llama_flag *known = llama_flag_find(flag);
    /* For these switches, 0 asks for the opposite. */
    if (known && known->value && strcmp(flag, "--flash-attn") != 0) {
        if (strcmp(value, "1") == 0 || strcmp(value, "true") == 0 || strcmp(value, "on") == 0)
            take_flag(work, flag, NULL);
        else
            section_skip(work->model, name);
    } else {
        take_flag(work, flag, value);
    }
}

static void take_variable(struct translation *work, const char *variable)
{
    const char *equals = strchrnul(variable, '=');
    const char *name = draft_format(work->draft, "%.*s", (int)(equals - variable), variable);
    if (*equals && text_starts_with(name, "LLAMA_ARG_"))
        take_flag_variable(work, name, equals + 1);
    else if (strstr(name, "_VISIBLE_DEVICES"))
        section_lose(work->model, name, "%s", llama_flag_find("--device")->remark);
    else if (strcmp(name, "GGML_CUDA_ENABLE_UNIFIED_MEMORY") == 0)
        section_lose(work->model, name, "roomd could not count the model's memory with it");
    else if (text_starts_with(name, "LD_") || text_starts_with(name, "LLAMA_CACHE") ||
             text_starts_with(name, "HF_"))
        section_skip(work->model, name);
    else if (strcmp(name, "LLAMA_API_KEY") == 0)
        take_flag(work, "--api-key", NULL);
    else
        section_set(work->model, name, "environment", variable);
}

static void take_wrapper(struct translation *work)
{
    const char *wrapper = NULL;
    for (size_t i = 0; i + 1 < work->first_flag; i++) {
        const char *word = work->line->words[i];
        if (word_is_variable(word))
            take_variable(work, word);
        else if (!wrapper && strcmp(word, "env") != 0 && strcmp(word, "exec") != 0)
            wrapper = word;
    }
    if (wrapper)
        section_lose(work->model, wrapper, "roomd runs the model in its own engine on this host");
}

/* ---- What depends on several flags ---- */

static long number_at(const struct conf_section *section, const char *key)
{
    const char *text = section_get(section, key);
    char *end = NULL;
    long number = text ? strtol(text, &end, 10) : 0;
    return text && tolower((unsigned char)*end) == 'k' ? number * 1024 : number;
}

static void set_number(struct conf_section *section, const char *key, long number)
{
    section_set(section, key, key, draft_format(section->draft, "%ld", number));
}

static void settle_sizes(struct conf_section *model)
{
    /* With --parallel and no --kv-unified, llama-server divides its context between the slots. */
    const char *layout = section_get(model, "kv_layout");
    long slots = number_at(model, "parallel");
    if (slots > 1 && number_at(model, "context") >= slots &&
        (!layout || strcmp(layout, "split") == 0)) {
        set_number(model, "context", number_at(model, "context") / slots);
        section_set(model, "--parallel", "kv_layout", "split");
    }
    long batch = number_at(model, "batch_size");
    if (batch > 0 && number_at(model, "ubatch_size") > batch)
        set_number(model, "ubatch_size", batch);
    /* There --fit never shrinks a context that is given. */
    if (number_at(model, "context") > 0 && section_get(model, "min_context")) {
        section_unset(model, "min_context");
        section_skip(model, "--fit-ctx");
    }
}

static void settle_kv_type(const struct translation *work)
{
    const char *keys = work->key_type ? work->key_type : "f16";
    const char *values = work->value_type ? work->value_type : "f16";
    if (work->key_type)
        section_set(work->model, draft_format(work->draft, "--cache-type-k %s", keys), "kv_type",
                    keys);
    if (strcasecmp(keys, values) != 0)
        section_lose(work->model, draft_format(work->draft, "a V cache of %s", values),
                     "kv_type is for both caches, and follows the K cache's %s", keys);
}

/* llama-server takes a head as its draft model, and roomd would refuse that. */
static void settle_head(struct conf_section *model)
{
    const char *head = section_get(model, "draft_model");
    const char *name = head ? basename(head) : "";
    if (!head || (!file_name_is_head(name) && !file_name_is_other_drafter(name)))
        return;
    const char *origin = draft_format(model->draft, "the draft model %s", name);
    const char *weights = section_get(model, "path");
    if (file_name_is_other_drafter(name))
        section_lose(model, origin, "roomd cannot draft with a head of this kind");
    else if (weights && basename(weights) - weights == name - head &&
             strncmp(weights, head, (size_t)(name - head)) == 0)
        section_skip(model, origin);
    else
        section_lose(
            model, origin,
            "roomd uses a prediction head if it lies beside its model, or in a folder MTP there");
    section_unset(model, "draft_model");
}

static void settle_path(const struct translation *work)
{
    struct conf_section *model = work->model;
    if (work->repository && !section_get(model, "path")) {
        const char *origin = draft_format(work->draft, "-hf %s", work->repository);
        const char *cached = hub_cache_find(work->draft, work->repository, work->repository_file);
        if (cached)
            section_set(model, origin, "path", cached);
        else
            section_lose(model, origin,
                         "it is not in your cache; run `roomctl pull %s`, and set path to what "
                         "that prints",
                         work->repository);
    } else if (!section_get(model, "path")) {
        section_lose(model, "the model", "the command names no file, so set path");
    }
    model->unfinished |= !section_get(model, "path");
    static const char *const keys[] = {"path", "mmproj", "draft_model"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const char *path = section_get(model, keys[i]);
        if (path && *path == '/' && access(path, F_OK) < 0)
            section_lose(model, path, "there is no such file here, so correct %s", keys[i]);
    }
}

static void settle_address(const struct translation *work)
{
    if (!work->host && !work->port)
        return;
    const char *host = work->host ? work->host : "127.0.0.1";
    const char *port = work->port ? draft_format(work->draft, ":%s", work->port) : "";
    const char *address =
        draft_format(work->draft, strchr(host, ':') ? "[%s]%s" : "%s%s", host, port);
    bool is_local = strcmp(host, "localhost") == 0 || listen_is_loopback(address);
    if (strchr(address, ',') || (!is_local && !section_get(work->daemon, "api_key_file"))) {
        section_lose(work->daemon, draft_format(work->draft, "--host %s", host),
                     "set listen = %s together with api_key_file, or with allow_keyless = true to "
                     "let in anyone who can reach it",
                     address);
        address = draft_format(work->draft, "127.0.0.1%s", strchr(port, ',') ? "" : port);
    }
    section_set(work->daemon, "--host and --port", "listen", address);
}

static void read_command(struct translation *work, const cJSON *environment)
{
    const cJSON *variable = NULL;
    cJSON_ArrayForEach (variable, environment)
        take_variable(work, variable->valuestring ? variable->valuestring : "");
    take_wrapper(work);
    take_flags(work);
    settle_sizes(work->model);
    settle_kv_type(work);
    settle_head(work->model);
    settle_address(work);
}

void llama_server_translate(struct conf_section *model, const struct command_line *line,
                            const cJSON *environment)
{
    struct translation work = {.draft = model->draft,
                               .model = model,
                               .line = line,
                               .first_flag = command_line_find_flags(line)};
    read_command(&work, environment);
    settle_path(&work);
}

/* ---- One server by itself ---- */

static const char *value_of(const struct command_line *line, size_t first, const char *name,
                            const char *other_name)
{
    const char *value = NULL;
    for (size_t i = first; i < line->count; i++) {
        const char *word = line->words[i];
        if (strcmp(word, name) == 0 || strcmp(word, other_name) == 0)
            value = line->words[i + 1];
        else if (text_starts_with(word, other_name) && word[strlen(other_name)] == '=')
            value = word + strlen(other_name) + 1;
    }
    return value;
}

/* The name that its clients send. NULL for a router, which has no model of its own. */
static const char *model_name(struct conf_draft *draft, const struct command_line *line,
                              size_t first)
{
    const char *alias = value_of(line, first, "-a", "--alias");
    const char *path = value_of(line, first, "-m", "--model");
    const char *repository = value_of(line, first, "-hf", "--hf-repo");
    if (alias)
        return draft_format(draft, "%.*s", (int)strcspn(alias, ","), alias);
    if (repository)
        return repository;
    if (!path)
        return value_of(line, first, "", "--models-dir") ||
                       value_of(line, first, "", "--models-preset")
                   ? NULL
                   : "model";
    const char *name = basename(path);
    return draft_format(draft, "%.*s", (int)file_name_stem_bytes(name), name);
}

/* A router's flags are the defaults of all its models. */
static void keep_only_defaults(struct conf_section *daemon)
{
    for (const struct setting *row = settings_table; row < settings_table + settings_count; row++) {
        if (row->scope != SCOPE_ONE_MODEL || !section_get(daemon, row->key))
            continue;
        section_lose(daemon, section_get(daemon, row->key), "put it in a [model] section, as %s",
                     row->key);
        section_unset(daemon, row->key);
    }
}

int llama_server_import(struct conf_draft *draft, const struct command_line *line,
                        struct fault *fault)
{
    struct translation work = {.draft = draft,
                               .daemon = &draft->daemon,
                               .line = line,
                               .first_flag = command_line_find_flags(line)};
    if (!work.first_flag && !is_flag(line->words[0]))
        return fault_set(fault, FAULT_INVALID,
                         "'%.200s' is not llama-server; docs/external-engines.md says how roomd "
                         "runs another server",
                         line->words[0]);
    const char *name = model_name(draft, line, work.first_flag);
    work.model = name ? draft_add_model(draft, name) : &draft->daemon;
    if (!work.model)
        work.model = draft_add_model(draft, "model");
    if (!work.model)
        return fault_no_memory(fault);
    read_command(&work, NULL);
    if (!name) {
        keep_only_defaults(&draft->daemon);
        return 0;
    }
    settle_path(&work);
    /* It loaded its model at the start, and took requests that named none. */
    section_set(work.model, "llama-server", "preload", "true");
    if (!work.model->unfinished && !strchr(work.model->name, ','))
        section_set(work.daemon, "llama-server", "default_model", work.model->name);
    return 0;
}
