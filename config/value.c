#include "config/value.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/argv.h"
#include "base/units.h"
#include "config/config.h"

enum {
    LIST_ITEMS_MAX = 256
};

char *value_trim(char *text, const char *characters)
{
    text += strspn(text, characters);
    for (char *end = strchr(text, '\0'); end > text && strchr(characters, end[-1]);)
        *--end = '\0';
    return text;
}

/* Where `text` is in "a, b, c", whatever its letter case, or NULL. */
static const char *find_choice(const char *choices, const char *text)
{
    while (*choices) {
        size_t size_bytes = strcspn(choices, ",");
        if (strlen(text) == size_bytes && strncasecmp(choices, text, size_bytes) == 0)
            return choices;
        choices += size_bytes;
        choices += strspn(choices, ", ");
    }
    return NULL;
}

static bool means_true(const char *text)
{
    return find_choice("true, yes, on, 1", text) != NULL;
}

static bool is_boolean(const char *text)
{
    return means_true(text) || find_choice("false, no, off, 0", text);
}

static int parse_plain_number(const struct setting *setting, const char *text, double *out,
                              struct fault *fault)
{
    char *end = NULL;
    double number = strtod(text, &end);
    bool has_digits = end != text && end <= text + strspn(text, "+-0123456789.eE");
    bool is_whole = setting->type != SETTING_REAL;
    if (*end == ',')
        return fault_set(fault, FAULT_INVALID,
                         "'%.200s' has a comma: write a number with no thousands marks, and with a "
                         "point for decimals",
                         text);
    if (is_whole && strcasecmp(end, "k") == 0) {
        number *= 1024;
        end++;
    }
    /* "8.000" is 8 to strtod and 8000 to many people. */
    if (!has_digits || *end || (is_whole && strpbrk(text, ".eE")))
        return fault_set(fault, FAULT_INVALID, "'%.200s' is not a %s", text,
                         is_whole ? "whole number" : "number");
    *out = number;
    return 0;
}

static int parse_number(const struct setting *setting, const char *text, double *out,
                        struct fault *fault)
{
    if (setting->word && strcasecmp(text, setting->word) == 0) {
        *out = setting->word_value;
        return 0;
    }
    if (setting->other_word && strcasecmp(text, setting->other_word) == 0) {
        *out = setting->other_word_value;
        return 0;
    }
    if (setting->type == SETTING_SIZE || setting->type == SETTING_DURATION) {
        int64_t amount = 0;
        if ((setting->type == SETTING_SIZE ? size_parse : duration_parse)(text, &amount, fault) < 0)
            return -1;
        *out = (double)amount;
        if (*out >= setting->min)
            return 0;
        if (setting->min <= 1)
            return fault_set(fault, FAULT_INVALID, "it must be more than 0");
        return fault_set(fault, FAULT_INVALID, "it must be at least %.15g%s", setting->min,
                         setting->type == SETTING_DURATION ? "ms" : " bytes");
    }
    if (parse_plain_number(setting, text, out, fault) < 0)
        return -1;
    if (*out < setting->min || *out > setting->max)
        return fault_set(fault, FAULT_INVALID, "%.200s is out of range: use %.15g to %.15g", text,
                         setting->min, setting->max);
    return 0;
}

static int store_number(const struct setting *setting, void *field, const char *text,
                        struct fault *fault)
{
    double number = 0;
    if (parse_number(setting, text, &number, fault) < 0) {
        if (setting->other_word)
            return fault_set(fault, fault->kind, "%s (or '%s' or '%s')", fault->message,
                             setting->word, setting->other_word);
        return setting->word
                   ? fault_set(fault, fault->kind, "%s (or '%s')", fault->message, setting->word)
                   : -1;
    }
    if (setting->type == SETTING_INT)
        *(int32_t *)field = (int32_t)number;
    else if (setting->type == SETTING_SIZE || setting->type == SETTING_DURATION)
        *(int64_t *)field = (int64_t)number;
    else
        *(double *)field = number;
    return 0;
}

int value_resolve_path(const char *text, const char *folder, struct buf *out, struct fault *fault)
{
    char working[PATH_MAX];
    if (*text == '/') {
        folder = "";
    } else if (*text == '~') {
        folder = getenv("HOME");
        if (!folder || *folder != '/' || (*++text && *text != '/'))
            return fault_set(
                fault, FAULT_INVALID,
                "only ~/ is expanded, and only where HOME is set: write the full path");
    } else if (!folder && !(folder = getcwd(working, sizeof working))) {
        return fault_set(fault, FAULT_SYSTEM, "cannot find the working directory: %s",
                         strerror(errno));
    }
    buf_puts(out, strcmp(folder, "/") == 0 ? "" : folder);
    while (*(text += strspn(text, "/"))) {
        int size_bytes = (int)strcspn(text, "/");
        if (size_bytes != 1 || *text != '.')
            buf_printf(out, "/%.*s", size_bytes, text);
        text += size_bytes;
    }
    if (!out->size_bytes)
        buf_putc(out, '/');
    if (out->size_bytes >= PATH_MAX)
        return fault_set(fault, FAULT_INVALID, "the path is longer than %d bytes", PATH_MAX - 1);
    return out->failed ? fault_no_memory(fault) : 0;
}

static int check_choice(const char *choices, const char *text, struct buf *out, struct fault *fault)
{
    const char *found = find_choice(choices, text);
    if (!found && is_boolean(text))
        found = find_choice(choices, means_true(text) ? "on" : "off");
    if (!found)
        return fault_set(fault, FAULT_INVALID, "'%.200s' is not one of %s", text, choices);
    buf_add(out, found, strcspn(found, ","));
    return 0;
}

static int check_text(const struct setting *setting, const char *text, const char *folder,
                      struct buf *out, struct fault *fault)
{
    if (setting->type == SETTING_CHOICE)
        return check_choice(setting->choices, text, out, fault);
    struct buf path = {0};
    int result = 0;
    const char *suffix = strrchr(text, '.');
    if (setting->type == SETTING_PATH ||
        (setting->may_be_gguf && suffix && strcasecmp(suffix, ".gguf") == 0)) {
        result = value_resolve_path(text, folder, &path, fault);
        text = buf_text(&path);
    }
    if (result == 0 && setting->check)
        result = setting->check(text, out, fault);
    else
        buf_puts(out, text);
    buf_free(&path);
    return result;
}

static int append(const struct setting *setting, struct text_list *list, char *item,
                  struct arena *arena, struct fault *fault)
{
    if (list->count == LIST_ITEMS_MAX)
        return fault_set(fault, FAULT_INVALID, "it has more than %d values", LIST_ITEMS_MAX);
    char **items = (char **)arena_take(arena, (list->count + 2) * sizeof *items);
    if (!items)
        return fault_no_memory(fault);
    size_t same_bytes = strcspn(item, setting->list == LIST_VARIABLES ? "=" : "") + 1;
    size_t count = 0;
    for (size_t i = 0; i < list->count; i++)
        if (setting->list == LIST_WORDS || strncmp(list->items[i], item, same_bytes) != 0)
            items[count++] = list->items[i];
    items[count++] = item;
    *list = (struct text_list){items, count};
    return 0;
}

static int store_text(const struct setting *setting, void *field, const char *text,
                      const char *folder, struct arena *arena, struct fault *fault)
{
    struct buf checked = {0};
    int result = *text ? check_text(setting, text, folder, &checked, fault) : 0;
    char *copy = checked.failed ? NULL : arena_text(arena, buf_text(&checked));
    buf_free(&checked);
    if (result < 0)
        return -1;
    if (!copy)
        return fault_no_memory(fault);
    if (setting->list)
        return *copy ? append(setting, field, copy, arena, fault) : 0;
    *(char **)field = copy;
    return 0;
}

static int store_words(const struct setting *setting, void *field, const char *text,
                       struct arena *arena, struct fault *fault)
{
    struct buf words = {0};
    int result = argv_split(text, &words, fault);
    for (size_t at = 0; result == 0 && at < words.size_bytes; at += strlen(words.data + at) + 1) {
        char *word = arena_text(arena, words.data + at);
        result = word ? append(setting, field, word, arena, fault) : fault_no_memory(fault);
    }
    buf_free(&words);
    return result;
}

int value_store(const struct setting *setting, void *owner, const char *text, const char *folder,
                struct arena *arena, struct fault *fault)
{
    void *field = (char *)owner + setting->offset;
    if (*setting->initial && !text[strspn(text, " \t,\"'")])
        return fault_set(fault, FAULT_INVALID, "it has no value; leave it out for the default, %s",
                         setting->initial);
    if (setting->type == SETTING_BOOL) {
        if (!is_boolean(text))
            return fault_set(fault, FAULT_INVALID, "'%.200s' is not true or false", text);
        *(bool *)field = means_true(text);
        return 0;
    }
    if (setting->type < SETTING_CHOICE)
        return store_number(setting, field, text, fault);
    if (setting->list == LIST_WORDS)
        return store_words(setting, field, text, arena, fault);
    if (setting->list != LIST_COMMAS)
        return store_text(setting, field, text, folder, arena, fault);
    char *rest = arena_text(arena, text);
    if (!rest)
        return fault_no_memory(fault);
    for (char *item; (item = strsep(&rest, ","));)
        if (store_text(setting, field, value_trim(item, " \t\"'"), folder, arena, fault) < 0)
            return -1;
    return 0;
}

void value_clear_list(const struct setting *setting, void *owner)
{
    static char *no_items[1];
    if (setting->list)
        *(struct text_list *)(void *)((char *)owner + setting->offset) =
            (struct text_list){no_items, 0};
}

/* A single text is a list of one. */
static struct text_list texts_of(const struct setting *setting, const void *owner)
{
    void *field = (char *)owner + setting->offset;
    return setting->list ? *(struct text_list *)field : (struct text_list){(char **)field, 1};
}

bool value_is_same(const struct setting *setting, const void *owner, const void *other)
{
    if (setting->type == SETTING_INT)
        return memcmp((const char *)owner + setting->offset, (const char *)other + setting->offset,
                      sizeof(int32_t)) == 0;
    struct text_list ours = texts_of(setting, owner);
    struct text_list theirs = texts_of(setting, other);
    bool equal = ours.count == theirs.count;
    for (size_t i = 0; equal && i < ours.count; i++)
        equal = strcmp(ours.items[i], theirs.items[i]) == 0;
    return equal;
}

int value_take_from(const struct setting *setting, void *owner, const void *from,
                    struct arena *arena, struct fault *fault)
{
    void *field = (char *)owner + setting->offset;
    if (setting->type == SETTING_INT) {
        memcpy(field, (const char *)from + setting->offset, sizeof(int32_t));
        return 0;
    }
    value_clear_list(setting, owner);
    struct text_list texts = texts_of(setting, from);
    for (size_t i = 0; i < texts.count; i++)
        if (store_text(setting, field, texts.items[i], NULL, arena, fault) < 0)
            return -1;
    return 0;
}
