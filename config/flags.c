#include <string.h>

#include "config/source.h"

static enum config_action action_of(const char *argument)
{
    if (setting_key_matches("--help", argument) || strcmp(argument, "-h") == 0)
        return CONFIG_HELP;
    if (setting_key_matches("--version", argument))
        return CONFIG_VERSION;
    return setting_key_matches("--check-config", argument) ? CONFIG_CHECK : CONFIG_RUN;
}

/* `text` is NULL for a flag without a value. */
static int add_flag(struct source *source, const char *name, const char *text, struct fault *fault)
{
    if (setting_key_matches("config", name)) {
        if (!text || !*text || source->file)
            return fault_invalid(fault, "config", "--config takes one file");
        source->file = text;
        return 0;
    }
    const struct setting *setting = setting_find(name, true, fault);
    if (!setting)
        return -1;
    if (!text && setting->type == SETTING_BOOL)
        text = "true";
    struct assignment assignment = {.setting = setting, .text = text};
    if (setting->scope == SCOPE_ONE_MODEL)
        fault_set(fault, FAULT_INVALID,
                  "it is about one model: put it under [model NAME] in a file");
    else if (!text)
        fault_set(fault, FAULT_INVALID, "it needs a value");
    else
        return layer_add(&source->flags, assignment, &source->arena, fault);
    return source_blame(source, &assignment, fault);
}

int source_read_flags(struct source *source, int argc, char *const *argv,
                      enum config_action *out_action, struct fault *fault)
{
    *out_action = CONFIG_RUN;
    for (int i = 1; i < argc; i++) {
        enum config_action action = action_of(argv[i]);
        if (action == CONFIG_HELP || action == CONFIG_VERSION) {
            /* These two work whatever else is wrong. */
            *out_action = action;
            return 0;
        }
    }
    for (int i = 1; i < argc; i++) {
        if (action_of(argv[i]) == CONFIG_CHECK) {
            *out_action = CONFIG_CHECK;
            continue;
        }
        if (strncmp(argv[i], "--", 2) != 0 && setting_explain_llama_flag(argv[i], fault))
            return -1;
        if (strncmp(argv[i], "--", 2) != 0)
            return fault_set(fault, FAULT_INVALID,
                             "unexpected argument '%.200s': flags look like --config FILE; "
                             "'roomd --help' lists them all",
                             argv[i]);
        char *text = arena_text(&source->arena, argv[i] + 2);
        if (!text)
            return fault_no_memory(fault);
        const char *name = strsep(&text, "=");
        if (!text && i + 1 < argc && strncmp(argv[i + 1], "--", 2) != 0)
            text = argv[++i];
        if (add_flag(source, name, text, fault) < 0)
            return -1;
    }
    return 0;
}
