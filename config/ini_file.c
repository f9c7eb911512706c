/* inih, as distributions build it, cuts lines at 200 bytes and section names at 49, and does not
 * report an empty section. So it sees only the head of each line, and finds the key there. */
#include <errno.h>
#include <ini.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistr.h>

#include "base/file.h"
#include "base/text.h"
#include "config/checks.h"
#include "config/source.h"
#include "config/value.h"

#define BLANKS " \t"
#define NO_BREAK_SPACE "\xC2\xA0"

enum {
    FILE_MAX_BYTES = 1 << 20,
    SECTIONS_MAX = 1024,
    HEAD_BYTES = 160,
};

struct ini_reader {
    struct source *source;
    struct layer *layer;
    int line;
    char key[HEAD_BYTES];
};

static bool is_comment_or_end(const char *text)
{
    return strchr(";#", text[strspn(text, BLANKS)]) != NULL;
}

/* In free text, a mark needs a blank on both sides, so that "/srv/C# models #2" stays whole. */
static void cut_comment(char *text, bool is_free_text)
{
    bool quoted = false;
    for (char *at = text; *at; at++) {
        if (quoted && at[0] == '\\' && at[1])
            at++;
        else if (*at == '"')
            quoted = !quoted;
        bool stands_alone = at == text || (strchr(BLANKS, at[-1]) && strchr(BLANKS, at[1]));
        if (!quoted && strchr(";#", *at) && (stands_alone || !is_free_text)) {
            *at = '\0';
            return;
        }
    }
}

/* Takes off quotes and a comment. NULL if a quote is not closed. */
static char *bare_value(char *text, bool is_free_text, struct fault *fault)
{
    static const char *const quotes[][2] = {{"\"", "\""}, {"'", "'"}, {"“", "”"}, {"‘", "’"}};
    text += strspn(text, BLANKS);
    for (size_t i = 0; i < COUNT_OF(quotes); i++) {
        if (!text_starts_with(text, quotes[i][0]))
            continue;
        char *start = text + strlen(quotes[i][0]);
        for (char *end = start; (end = strstr(end, quotes[i][1])); end++) {
            if (is_comment_or_end(end + strlen(quotes[i][1]))) {
                *end = '\0';
                return start;
            }
        }
        fault_set(fault, FAULT_INVALID, "it starts with a quote but does not end with one");
        return NULL;
    }
    cut_comment(text, is_free_text);
    return value_trim(text, BLANKS);
}

static int open_model(struct ini_reader *reader, const char *name, struct fault *fault)
{
    struct source *source = reader->source;
    struct buf checked = {0};
    int result = check_model_name(name, &checked, fault);
    buf_free(&checked);
    if (result < 0)
        return -1;
    if (source->model_count == SECTIONS_MAX)
        return fault_set(fault, FAULT_INVALID, "more than %d [model] sections", SECTIONS_MAX);
    struct layer **link = &source->models;
    for (; *link; link = &(*link)->next)
        if (strcasecmp((*link)->name, name) == 0)
            return fault_set(fault, FAULT_INVALID, "[model %s] is already on line %d", name,
                             (*link)->line);
    reader->layer = *link = arena_take(&source->arena, sizeof **link);
    if (!reader->layer)
        return fault_no_memory(fault);
    *reader->layer = (struct layer){.name = name, .line = reader->line};
    source->model_count++;
    return 0;
}

static int read_section(struct ini_reader *reader, char *line, struct fault *fault)
{
    char *end = strchr(line, ']');
    while (end && !is_comment_or_end(end + 1))
        end = strchr(end + 1, ']');
    if (!end)
        return fault_set(fault, FAULT_INVALID, "a section's line must end with ']'");
    *end = '\0';
    char *title = value_trim(line + 1, BLANKS);
    if (strcasecmp(title, "roomd") == 0) {
        reader->layer = &reader->source->roomd;
        return 0;
    }
    size_t word_bytes = strlen("model");
    if (strncasecmp(title, "model", word_bytes) != 0 || !strspn(title + word_bytes, BLANKS))
        return fault_set(fault, FAULT_INVALID,
                         "unknown section [%.200s]: use [roomd] or [model NAME]", title);
    return open_model(reader, value_trim(title + word_bytes, BLANKS "\"'"), fault);
}

static int read_version(char *text, struct fault *fault)
{
    text = bare_value(text, false, fault);
    char *end = NULL;
    long version = text ? strtol(text, &end, 10) : 0;
    if (version < 1 || *end)
        return fault_invalid(fault, "config_version", "config_version: write it as %d",
                             CONFIG_FORMAT_VERSION);
    if (version > CONFIG_FORMAT_VERSION)
        return fault_invalid(fault, "config_version",
                             "config_version: %ld is for a newer roomd; this one reads version %d",
                             version, CONFIG_FORMAT_VERSION);
    return 0;
}

static int check_place(const struct ini_reader *reader, const struct setting *setting,
                       struct fault *fault)
{
    const char *model = reader->layer->name;
    if (model && setting->scope == SCOPE_DAEMON)
        return fault_set(fault, FAULT_INVALID, "it belongs under [roomd], not [model %s]", model);
    if (!model && setting->scope == SCOPE_ONE_MODEL)
        return fault_set(fault, FAULT_INVALID, "it belongs under [model NAME], not [roomd]");
    const struct assignment *earlier = layer_find(reader->layer, setting->key);
    if (earlier && !setting->list)
        return fault_set(fault, FAULT_INVALID, "it is already set on line %d", earlier->line);
    return 0;
}

static int read_assignment(struct ini_reader *reader, char *text, struct fault *fault)
{
    if (setting_key_matches("config_version", reader->key))
        return read_version(text, fault);
    const struct setting *setting = setting_find(reader->key, false, fault);
    if (!setting)
        return -1;
    bool is_free_text = setting->type > SETTING_CHOICE && setting->list != LIST_COMMAS;
    char first = text[strspn(text, BLANKS)];
    if (setting->is_prompt_text && (first == '#' || first == ';'))
        return fault_invalid(
            fault, setting->key,
            "%s: '%c' starts a comment: put the text in quotes, or write \"\" for none",
            setting->key, first);
    /* A command's quotes and comment are found when it is split. */
    if (setting->list != LIST_WORDS)
        text = bare_value(text, is_free_text, fault);
    struct assignment assignment = {.setting = setting, .text = text, .line = reader->line};
    if (!assignment.text || check_place(reader, setting, fault) < 0)
        return fault_invalid(fault, setting->key, "%s: %s", setting->key, fault->message);
    return layer_add(reader->layer, assignment, &reader->source->arena, fault);
}

static int keep_key(void *user, const char *section, const char *name, const char *value)
{
    (void)section;
    struct ini_reader *reader = user;
    COPY_TEXT(reader->key, name);
    return value && *name;
}

/* Text pasted from a web page has no-break spaces, which look like the plain ones they stand for.
 */
static void make_spaces_plain(char *line)
{
    char *out = line;
    for (const char *at = line; *at; out++) {
        bool is_no_break = text_starts_with(at, NO_BREAK_SPACE);
        *out = *(is_no_break ? " " : at);
        at += is_no_break ? strlen(NO_BREAK_SPACE) : 1;
    }
    *out = '\0';
}

static int read_line(struct ini_reader *reader, char *line, struct fault *fault)
{
    make_spaces_plain(line);
    line = value_trim(line, BLANKS);
    if (is_comment_or_end(line))
        return 0;
    if (u8_check((const uint8_t *)line, strlen(line)))
        return fault_set(fault, FAULT_INVALID, "this line is not UTF-8: save the file as UTF-8");
    if (*line == '[')
        return read_section(reader, line, fault);
    char head[HEAD_BYTES];
    COPY_TEXT(head, line);
    char *separator = strpbrk(line, "=:");
    if (!separator || ini_parse_string(head, keep_key, reader) != 0)
        return fault_set(fault, FAULT_INVALID, "'%.80s' is not 'key = value' or a [section]", line);
    return read_assignment(reader, separator + 1, fault);
}

static char *read_text(struct source *source, struct fault *fault)
{
    struct buf content = {0};
    char *text = NULL;
    int error = -file_read(source->file, FILE_MAX_BYTES, &content);
    if (error == EFBIG)
        fault_set(fault, FAULT_INVALID, "%s: a settings file holds at most 1 MiB", source->file);
    else if (error)
        fault_set(fault, FAULT_INVALID, "cannot read %s: %s", source->file, strerror(error));
    else if (strlen(buf_text(&content)) != content.size_bytes)
        fault_set(fault, FAULT_INVALID, "%s: the file is UTF-16 or not text: save it as UTF-8",
                  source->file);
    else if (!(text = arena_text(&source->arena, buf_text(&content))))
        fault_no_memory(fault);
    buf_free(&content);
    return text;
}

int source_read_file(struct source *source, struct fault *fault)
{
    char *text = read_text(source, fault);
    if (!text)
        return -1;
    struct ini_reader reader = {.source = source, .layer = &source->roomd};
    while (*text) {
        char *line = text + text_bom_bytes(text);
        char *end = line + strcspn(line, "\r\n");
        text = end + (strncmp(end, "\r\n", 2) == 0) + (*end != '\0');
        *end = '\0';
        reader.line++;
        if (read_line(&reader, line, fault) < 0)
            return fault_invalid(fault, fault->param, "%s:%d: %s", source->file, reader.line,
                                 fault->message);
    }
    return 0;
}
