#include "config/conflicts.h"

#include <string.h>
#include <strings.h>

#include "config/checks.h"

/* Blames the strongest place that sets `key`, which is not at its default. */
static int blame(const struct source *source, const struct layer *section, const char *key,
                 struct fault *fault)
{
    const struct assignment *found = layer_find(&source->flags, key);
    found = found ? found : layer_find(section, key);
    found = found ? found : layer_find(&source->roomd, key);
    return source_blame(source, found, fault);
}

static int check_model(const struct model_settings *model, const struct source *source,
                       const struct layer *section, struct fault *fault)
{
    const struct {
        const char *key, *bound_key;
        int32_t value, bound;
    } pairs[] = {
        {"min_context", "context", model->min_context, model->context},
        {"ubatch_size", "batch_size", model->ubatch_size, model->batch_size},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        if (pairs[i].bound <= 0 || pairs[i].value <= pairs[i].bound)
            continue;
        fault_set(fault, FAULT_INVALID, "%d is more than %s, which is %d%s%s", pairs[i].value,
                  pairs[i].bound_key, pairs[i].bound, *model->name ? " for " : "", model->name);
        return blame(source, section, pairs[i].key, fault);
    }
    if (*model->draft_model && (model->peers.count || model->command.count)) {
        fault_set(fault, FAULT_INVALID,
                  "a model with peers or a command cannot have a draft model");
        return blame(source, section, "draft_model", fault);
    }
    if (model->lora.count > (model->peers.count || model->command.count ? 0 : MODEL_ADAPTERS_MAX)) {
        fault_set(fault, FAULT_INVALID,
                  "a model has at most %d adapters, and none if it has peers or a command",
                  MODEL_ADAPTERS_MAX);
        return blame(source, section, "lora", fault);
    }
    if (model->stop.count > MODEL_STOPS_MAX) {
        fault_set(fault, FAULT_INVALID, "a model has at most %d stop texts", MODEL_STOPS_MAX);
        return blame(source, section, "stop", fault);
    }
    if (model->peers.count <= MODEL_PEERS_MAX)
        return 0;
    fault_set(fault, FAULT_INVALID, "a model has at most %d peers", MODEL_PEERS_MAX);
    return blame(source, section, "peers", fault);
}

static const char *command_flaw(const struct model_settings *model)
{
    const char *program = model->command.items[0];
    bool has_port = false;
    for (char **word = model->command.items + 1; *word; word++)
        has_port |= strstr(*word, "${PORT}") != NULL;
    if (strstr(program, "${PORT}") && strchr(program, ' '))
        return "write it without quotes around the whole line";
    if (program[strcspn(program, "=/")] == '=')
        return "it must start with the program: put NAME=value in 'environment'";
    if (*program == '~' || *program == '$' || !*program)
        return "no shell runs it, so write the program's name or full path";
    if (model->peers.count)
        return "an external engine cannot be split over peers";
    if (!has_port)
        return "it must pass ${PORT} to the engine, as in --port ${PORT}";
    if (!settings_declare_need(model) && !*model->path)
        return "its need is unknown: set device_bytes and host_bytes, or the path of its GGUF";
    return NULL;
}

static int check_command(const struct model_settings *model, const struct source *source,
                         const struct layer *section, struct fault *fault)
{
    static const char *const its_own[] = {"device_bytes", "host_bytes", "ready_path",
                                          "ready_timeout", "upstream_model"};
    for (size_t i = 0; !model->command.count && i < COUNT_OF(its_own); i++) {
        if (!layer_find(section, its_own[i]))
            continue;
        fault_set(fault, FAULT_INVALID,
                  "it is for an external engine, and [model %s] has no command", model->name);
        return blame(source, section, its_own[i], fault);
    }
    static const char *const not_its_own[] = {"system_prompt", "reasoning_effort", "max_tokens",
                                              "stop"};
    for (size_t i = 0; model->command.count && i < COUNT_OF(not_its_own); i++) {
        const struct assignment *found = layer_find(section, not_its_own[i]);
        if (!found)
            continue;
        fault_set(fault, FAULT_INVALID,
                  "an external engine gets each request as it came: set this in its command");
        return source_blame(source, found, fault);
    }
    const char *flaw = model->command.count ? command_flaw(model) : NULL;
    if (!flaw)
        return 0;
    fault_set(fault, FAULT_INVALID, "%s", flaw);
    return blame(source, section, "command", fault);
}

/* Only earlier sections' aliases count, so that the second use is the one blamed. */
static const struct model_settings *
other_owner(const struct config *config, const struct model_settings *model, const char *alias)
{
    for (size_t i = 0; i < config->section_count; i++) {
        const struct model_settings *other = &config->sections[i];
        if (other != model && strcasecmp(other->name, alias) == 0)
            return other;
        for (size_t j = 0; other < model && j < other->alias.count; j++)
            if (strcasecmp(other->alias.items[j], alias) == 0)
                return other;
    }
    return NULL;
}

static int check_aliases(const struct config *config, const struct model_settings *model,
                         const struct source *source, const struct layer *section,
                         struct fault *fault)
{
    for (char **alias = model->alias.items; *alias; alias++) {
        const struct model_settings *other = other_owner(config, model, *alias);
        if (other) {
            fault_set(fault, FAULT_INVALID,
                      "'%s' already names [model %s]: a name means one model, and a model has one "
                      "section",
                      *alias, other->name);
            return blame(source, section, "alias", fault);
        }
    }
    return 0;
}

int config_check_exposure(const struct config *config, const char *address, struct fault *fault)
{
    if (*config->api_key_file || config->allow_keyless || listen_is_loopback(address))
        return 0;
    return fault_set(fault, FAULT_INVALID,
                     "%s is beyond loopback: set api_key_file, or allow_keyless to let in anyone "
                     "who can reach it",
                     address);
}

static int check_exposure(const struct config *config, const struct source *source,
                          struct fault *fault)
{
    for (char **address = config->listen.items; *address; address++)
        if (config_check_exposure(config, *address, fault) < 0)
            return blame(source, &source->roomd, "listen", fault);
    return 0;
}

int conflicts_check(const struct config *config, const struct source *source, struct fault *fault)
{
    if (check_exposure(config, source, fault) < 0 ||
        check_model(&config->defaults, source, &source->roomd, fault) < 0)
        return -1;
    const struct model_settings *model = config->sections;
    for (const struct layer *section = source->models; section; section = section->next, model++)
        if (check_model(model, source, section, fault) < 0 ||
            check_command(model, source, section, fault) < 0 ||
            check_aliases(config, model, source, section, fault) < 0)
            return -1;
    return 0;
}
