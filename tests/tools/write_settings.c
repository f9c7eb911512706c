/* Prints the documents that are made from the table of settings; `make settings` stores them.
 *   write_settings sample         config/roomd.conf
 *   write_settings manual PAGE    PAGE, with a fresh table after each marker */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "config/setting_lookup.h"

#define MARKER "<!-- `make settings` writes this table from config/table.c: "

static const char sample_opening[] =
    "# roomd's settings. Each is shown with its default: take off the '#' to change one.\n"
    "# Check this file with: roomd --config FILE --check-config\n"
    "#\n"
    "# A size is 20GiB, 1.5G or bytes. A time is 500ms, 30s, 10m or seconds. A relative path "
    "starts from\n"
    "# this file's folder. Repeat a list's key for more values.\n"
    "\n"
    "[roomd]\n"
    "config_version = 1\n";

static const struct {
    const char *marker;
    const char *sample_heading;
} scopes[] = {
    [SCOPE_DAEMON] = {MARKER "daemon -->\n",
                      "# ---- The daemon ----\n"
                      "# Unless it is set, `models` is in the working directory: "
                      "/var/lib/roomd/models for the service.\n"},
    [SCOPE_MODEL] = {MARKER "model -->\n",
                     "# ---- Every model, unless its own section says otherwise ----\n"
                     "# For sampling, auto is the GGUF's own value. A request's value wins over "
                     "both.\n"},
    [SCOPE_ONE_MODEL] = {MARKER "one model -->\n",
                         "# ---- One model ----\n"
                         "# NAME is an id from /v1/models, or a new name if `path` or `command` is "
                         "set. Any model setting may follow.\n"
                         "\n"
                         "#[model NAME]\n"},
};

static void print_sample(void)
{
    fputs(sample_opening, stdout);
    for (size_t scope = 0; scope < COUNT_OF(scopes); scope++) {
        printf("\n%s", scopes[scope].sample_heading);
        for (size_t i = 0; i < settings_count; i++) {
            const struct setting *row = &settings_table[i];
            if (row->scope != scope)
                continue;
            printf("\n# %s.\n", row->help);
            if (row->choices)
                printf("# One of %s.\n", row->choices);
            printf("#%s =%s%s\n", row->key, *row->initial ? " " : "", row->initial);
        }
    }
}

static void print_choices(const char *choices)
{
    putchar('`');
    for (const char *comma; (comma = strstr(choices, ", ")); choices = comma + 2)
        printf("%.*s`, `", (int)(comma - choices), choices);
    printf("%s`", choices);
}

static void print_values(const struct setting *row)
{
    static const char *const kinds[] = {
        [SETTING_BOOL] = "boolean", [SETTING_SIZE] = "size", [SETTING_DURATION] = "time",
        [SETTING_TEXT] = "text",    [SETTING_PATH] = "path",
    };
    if (row->list == LIST_WORDS)
        printf("command line");
    else if (row->list != LIST_NONE)
        printf("list%s", row->type == SETTING_PATH ? " of paths" : "");
    else if (row->choices)
        print_choices(row->choices);
    else if (row->type == SETTING_DURATION && row->min > 1)
        printf("time, from `%.15gms`", row->min);
    else if (row->type < COUNT_OF(kinds) && kinds[row->type])
        printf("%s", kinds[row->type]);
    else
        printf("%.15g to %.15g", row->min, row->max);
}

static void print_table(size_t scope)
{
    printf("\n| Setting | Default | Values | Meaning |\n|---|---|---|---|\n");
    for (size_t i = 0; i < settings_count; i++) {
        const struct setting *row = &settings_table[i];
        if (row->scope != scope)
            continue;
        if (*row->initial)
            printf("| `%s` | `%s` | ", row->key, row->initial);
        else
            printf("| `%s` | unset | ", row->key);
        print_values(row);
        printf(" | %s%s |\n", row->help, row->needs_restart ? ". Needs a restart" : "");
    }
    putchar('\n');
}

static int print_manual(const char *path)
{
    FILE *page = fopen(path, "re");
    if (!page) {
        perror(path);
        return 1;
    }
    char *line = NULL;
    size_t size_bytes = 0;
    size_t tables = 0;
    bool in_old_table = false;
    while (getline(&line, &size_bytes, page) > 0) {
        if (in_old_table && (*line == '|' || *line == '\n'))
            continue;
        in_old_table = false;
        fputs(line, stdout);
        for (size_t scope = 0; scope < COUNT_OF(scopes); scope++)
            if (strcmp(line, scopes[scope].marker) == 0) {
                print_table(scope);
                in_old_table = true;
                tables++;
            }
    }
    free(line);
    fclose(page);
    if (tables != COUNT_OF(scopes))
        fprintf(stderr, "%s needs one marker for each of the %zu tables\n", path, COUNT_OF(scopes));
    return tables != COUNT_OF(scopes);
}

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[1], "manual") == 0)
        return print_manual(argv[2]);
    if (argc != 2 || strcmp(argv[1], "sample") != 0) {
        fputs("usage: write_settings sample | manual PAGE\n", stderr);
        return 2;
    }
    print_sample();
    return 0;
}
