#include "config/setting_lookup.h"

#include <ctype.h>
#include <string.h>

#include "config/config.h"
#include "config/llama_flags.h"

enum {
    NAME_MAX_BYTES = 64,
    TYPO_EDITS_MAX = 2
};

static int fold(char letter)
{
    return letter == '-' || letter == ' ' ? '_' : tolower((unsigned char)letter);
}

bool setting_key_matches(const char *key, const char *name)
{
    for (; *key && fold(*key) == fold(*name); key++)
        name++;
    return !*key && !*name;
}

/* Levenshtein's, over the start of `name`. */
static size_t edit_distance(const char *key, const char *name)
{
    size_t name_bytes = strnlen(name, NAME_MAX_BYTES);
    size_t row[NAME_MAX_BYTES + 1];
    for (size_t i = 0; i < COUNT_OF(row); i++)
        row[i] = i;
    for (; *key; key++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= name_bytes; i++) {
            size_t replaced = diagonal + (fold(*key) != fold(name[i - 1]));
            diagonal = row[i];
            row[i] = MIN(replaced, MIN(row[i], row[i - 1]) + 1);
        }
    }
    return row[name_bytes];
}

/* A key a typo away, or else the nearest that holds `name` or is part of it. */
static const char *nearest_key(const char *name)
{
    const char *nearest = NULL;
    size_t least = SIZE_MAX;
    for (size_t i = 0; i < settings_count; i++) {
        const char *key = settings_table[i].key;
        size_t edits = edit_distance(key, name);
        bool related = edits <= TYPO_EDITS_MAX + strlen(key) / 8 || strcasestr(name, key) ||
                       (strlen(name) > 3 && strcasestr(key, name));
        if (related && edits < least) {
            nearest = key;
            least = edits;
        }
    }
    return nearest;
}

static const struct setting *find_exactly(const char *name)
{
    for (size_t i = 0; i < settings_count; i++)
        if (setting_key_matches(settings_table[i].key, name))
            return &settings_table[i];
    return NULL;
}

bool setting_explain_llama_flag(const char *name, struct fault *fault)
{
    const struct llama_flag *flag = llama_flag_find(name);
    if (!flag)
        return false;
    const struct setting *setting = flag->key ? find_exactly(flag->key) : NULL;
    char advice[256];
    if (!setting)
        (void)snprintf(advice, sizeof advice, "%s%s", flag->needless ? "leave it out, as " : "",
                       flag->remark ? flag->remark : "roomd has no setting for it");
    else if (strcmp(flag->key, "path") == 0)
        COPY_TEXT(advice, "roomd's is --models with the file's folder, or path under [model NAME]");
    else if (setting->scope == SCOPE_ONE_MODEL)
        (void)snprintf(advice, sizeof advice, "roomd's is %s, under [model NAME] in a file",
                       flag->key);
    else
        (void)snprintf(advice, sizeof advice, "roomd's is %s%s%s", setting_flag(flag->key).text,
                       flag->value ? " " : "", flag->value ? flag->value : "");
    fault_invalid(fault, name,
                  "'%s' is llama-server's flag: %s. `roomctl import llama-server FLAGS` translates "
                  "a whole command line",
                  name, advice);
    return true;
}

/* llama-server's presets have its flags as their keys. */
static const char *key_for_llama_name(const char *name)
{
    const struct llama_flag *flag = llama_flag_find(setting_flag(name).text);
    return flag && flag->key && find_exactly(flag->key) ? flag->key : NULL;
}

const struct setting *setting_find(const char *name, bool as_flag, struct fault *fault)
{
    const struct setting *setting = find_exactly(name);
    if (setting || (as_flag && setting_explain_llama_flag(setting_flag(name).text, fault)))
        return setting;
    const char *unknown = as_flag ? "unknown flag '--" : "unknown setting '";
    const char *nearest = key_for_llama_name(name);
    nearest = nearest ? nearest : nearest_key(name);
    if (nearest)
        fault_invalid(fault, name, "%s%.80s'; did you mean '%s'?", unknown, name,
                      as_flag ? setting_flag(nearest).text : nearest);
    else
        fault_invalid(fault, name, "%s%.80s'; 'roomd --help' lists them all", unknown, name);
    return NULL;
}

struct flag_text setting_flag(const char *key)
{
    struct flag_text flag;
    (void)snprintf(flag.text, sizeof flag.text, "--%s", key);
    for (char *at = flag.text; (at = strchr(at, '_'));)
        *at = '-';
    return flag;
}

static void print_flags(FILE *out, enum setting_scope scope)
{
    static const char *const operands[] = {
        [SETTING_BOOL] = "[true|false]", [SETTING_INT] = "N",     [SETTING_REAL] = "NUMBER",
        [SETTING_WHOLE] = "N",           [SETTING_SIZE] = "SIZE", [SETTING_DURATION] = "TIME",
        [SETTING_TEXT] = "TEXT",         [SETTING_PATH] = "PATH",
    };
    for (const struct setting *row = settings_table; row < settings_table + settings_count; row++) {
        if (row->scope != scope)
            continue;
        (void)fprintf(out, "  %s %s%s",
                      scope == SCOPE_ONE_MODEL ? row->key : setting_flag(row->key).text,
                      row->choices ? row->choices : operands[row->type], row->list ? "..." : "");
        if (*row->initial)
            (void)fprintf(out, "  (default: %s)", row->initial);
        (void)fprintf(out, "\n        %s%s\n", row->help,
                      row->needs_restart ? ". A change needs a restart" : "");
    }
}

void config_print_help(FILE *out)
{
    (void)fputs("Usage: roomd [--config FILE] [--SETTING VALUE]...\n"
                "Serves language models over OpenAI's API, and loads one only when it fits.\n\n"
                "  --config FILE    Read settings from an INI file; flags win over it\n"
                "  --check-config   Check the settings and exit\n"
                "  --help           Print this and exit\n"
                "  --version        Print the version and exit\n\n"
                "A SIZE is 20GiB, 1.5G or bytes. A TIME is 500ms, 30s, 10m or seconds.\n"
                "Repeat a flag marked ... for more values. In the file, --max-wait is max_wait.\n"
                "\nThe daemon, or [roomd] in the file:\n",
                out);
    print_flags(out, SCOPE_DAEMON);
    (void)fputs("\nEvery model, or [roomd] or [model NAME] in the file:\n", out);
    print_flags(out, SCOPE_MODEL);
    (void)fputs("\nOnly in [model NAME]:\n", out);
    print_flags(out, SCOPE_ONE_MODEL);
}
