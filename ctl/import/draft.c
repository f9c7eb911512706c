#include "ctl/import/draft.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "config/checks.h"
#include "config/config.h"
#include "config/value.h"

enum {
    LIST_ITEMS_MAX = 256,
    NOTE_BYTES = 1024,
};

void draft_init(struct conf_draft *draft)
{
    *draft = (struct conf_draft){.daemon.draft = draft};
}

void draft_free(struct conf_draft *draft)
{
    for (struct conf_section *section = &draft->daemon; section; section = section->next) {
        buf_free(&section->lost);
        buf_free(&section->needless);
    }
    arena_free(&draft->arena);
}

const char *draft_format(struct conf_draft *draft, const char *format, ...)
{
    struct buf text = {0};
    va_list args;
    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    const char *kept = text.failed ? NULL : arena_text(&draft->arena, buf_text(&text));
    buf_free(&text);
    draft->failed |= !kept;
    return kept ? kept : "";
}

void section_lose(struct conf_section *section, const char *origin, const char *format, ...)
{
    char note[NOTE_BYTES];
    size_t used_bytes = (size_t)snprintf(note, sizeof note, "%.200s: ", origin);
    va_list args;
    va_start(args, format);
    (void)vsnprintf(note + used_bytes, sizeof note - used_bytes, format, args);
    va_end(args);
    text_flatten(note);
    buf_printf(&section->lost, "%s\n", note);
}

void section_skip(struct conf_section *section, const char *origin)
{
    char note[NOTE_BYTES];
    COPY_TEXT(note, origin);
    text_flatten(note);
    buf_printf(&section->needless, "%s%s", section->needless.size_bytes ? ", " : "", note);
}

/* ---- Names ---- */

struct conf_section *draft_find_model(struct conf_draft *draft, const char *name)
{
    for (struct conf_section *section = draft->daemon.next; section; section = section->next) {
        if (strcasecmp(section->name, name) == 0)
            return section;
        for (const struct conf_line *line = section->lines; line; line = line->next)
            if (strcmp(line->key, "alias") == 0 && strcasecmp(line->text, name) == 0)
                return section;
    }
    return NULL;
}

/* Whether the file's reader would give the name back as it is. */
static bool is_plain_name(const char *name, const char *marks)
{
    return *name && !strpbrk(name, marks) && !strchr(" \"'", name[0]) &&
           !strchr(" \"'", name[strlen(name) - 1]) && !strstr(name, "\xC2\xA0");
}

static int check_name(struct conf_draft *draft, const char *name, const char *marks,
                      struct fault *fault)
{
    struct buf checked = {0};
    int result = check_model_name(name, &checked, fault);
    buf_free(&checked);
    if (result < 0)
        return -1;
    if (!is_plain_name(name, marks))
        return fault_set(fault, FAULT_INVALID,
                         "this name cannot have '%s' in it, or a space or quote at its ends",
                         marks);
    const struct conf_section *owner = draft_find_model(draft, name);
    return owner ? fault_set(fault, FAULT_INVALID,
                             "'%s' already has this name, and letter case does not count",
                             owner->name)
                 : 0;
}

struct conf_section *draft_add_model(struct conf_draft *draft, const char *name)
{
    struct fault fault;
    int result =
        draft->model_count == DRAFT_SECTIONS_MAX
            ? fault_set(&fault, FAULT_INVALID, "a file has at most %d models", DRAFT_SECTIONS_MAX)
            : check_name(draft, name, "]", &fault);
    if (result < 0) {
        section_lose(&draft->daemon, draft_format(draft, "model '%s'", name), "%s", fault.message);
        return NULL;
    }
    struct conf_section *last = &draft->daemon;
    while (last->next)
        last = last->next;
    last->next = arena_take(&draft->arena, sizeof *last);
    draft->failed |= !last->next;
    if (last->next)
        *last->next =
            (struct conf_section){.draft = draft, .name = draft_format(draft, "%s", name)};
    draft->model_count++;
    return last->next;
}

/* ---- Values ---- */

/* The quotes that keep `text` whole in a file, or NULL if none do. */
static const char *quote_for(const char *text)
{
    bool is_bare = *text && !strpbrk(text, "#;") && !strchr(" \"'\xE2", text[0]) &&
                   text[strlen(text) - 1] != ' ';
    if (is_bare)
        return "";
    if (!strchr(text, '"'))
        return "\"";
    return strchr(text, '\'') ? NULL : "'";
}

static size_t count_lines(const struct conf_section *section, const char *key)
{
    size_t count = 0;
    for (const struct conf_line *line = section->lines; line; line = line->next)
        count += strcmp(line->key, key) == 0;
    return count;
}

static size_t most_lines(const char *key)
{
    if (strcmp(key, "lora") == 0)
        return MODEL_ADAPTERS_MAX;
    return strcmp(key, "stop") == 0 ? MODEL_STOPS_MAX : LIST_ITEMS_MAX;
}

static int check_value(struct conf_section *section, const struct setting *setting,
                       const char *text, struct fault *fault)
{
    if (strlen(text) > DRAFT_VALUE_MAX_BYTES)
        return fault_set(fault, FAULT_INVALID, "it is longer than %d bytes", DRAFT_VALUE_MAX_BYTES);
    const char *flat = draft_format(section->draft, "%s", text);
    if (*flat)
        text_flatten((char *)flat);
    if (!*text || strcmp(flat, text) != 0 || strstr(text, "\xC2\xA0") ||
        (setting->list != LIST_WORDS && !quote_for(text)))
        return fault_set(fault, FAULT_INVALID, "%s",
                         *text ? "a settings file cannot hold this text" : "it has no value");
    if (count_lines(section, setting->key) == most_lines(setting->key))
        return fault_set(fault, FAULT_INVALID, "%s takes at most %zu values", setting->key,
                         most_lines(setting->key));
    if (strcmp(setting->key, "alias") == 0)
        return check_name(section->draft, text, ",", fault);
    struct config trial = {0};
    struct arena arena = {0};
    void *owner = setting->scope == SCOPE_DAEMON ? (void *)&trial : &trial.defaults;
    value_clear_list(setting, owner);
    int result = value_store(setting, owner, text, NULL, &arena, fault);
    arena_free(&arena);
    return result;
}

/* A relative path in the file would start from the file's folder, wherever that will be. */
static int spell(const struct setting *setting, const char *text, struct buf *out,
                 struct fault *fault)
{
    if (*text && (setting->type == SETTING_PATH || (setting->may_be_gguf && strchr(text, '.'))))
        return value_resolve_path(text, NULL, out, fault);
    for (; *text; text++) {
        const char *special = setting->is_prompt_text ? strchr("\n\t\\", *text) : NULL;
        if (special)
            buf_puts(out, *text == '\n' ? "\\n" : *text == '\t' ? "\\t" : "\\\\");
        else
            buf_putc(out, *text);
    }
    return out->failed ? fault_no_memory(fault) : 0;
}

static void store(struct conf_section *section, const struct setting *setting, const char *text)
{
    struct conf_line **link = &section->lines;
    while (*link && (setting->list || strcmp((*link)->key, setting->key) != 0))
        link = &(*link)->next;
    if (!*link)
        *link = arena_take(&section->draft->arena, sizeof **link);
    section->draft->failed |= !*link;
    if (*link)
        **link = (struct conf_line){(*link)->next, setting->key,
                                    draft_format(section->draft, "%s", text)};
}

bool section_set(struct conf_section *section, const char *origin, const char *key,
                 const char *text)
{
    struct fault fault;
    struct buf spelt = {0};
    const struct setting *setting = setting_find(key, false, &fault);
    bool valid = setting && spell(setting, text, &spelt, &fault) == 0 &&
                 check_value(section, setting, buf_text(&spelt), &fault) == 0;
    if (valid)
        store(section, setting, buf_text(&spelt));
    else
        section_lose(section, origin, "as %s, %s", key, fault.message);
    buf_free(&spelt);
    return valid;
}

const char *section_get(const struct conf_section *section, const char *key)
{
    for (const struct conf_line *line = section->lines; line; line = line->next)
        if (strcmp(line->key, key) == 0)
            return line->text;
    return NULL;
}

void section_unset(struct conf_section *section, const char *key)
{
    for (struct conf_line **link = &section->lines; *link;) {
        if (strcmp((*link)->key, key) == 0)
            *link = (*link)->next;
        else
            link = &(*link)->next;
    }
}

void section_add_variables(struct conf_section *section, const char *origin, const char *json)
{
    struct fault fault;
    const char *earlier = section_get(section, "chat_template_kwargs");
    cJSON *added = json_parse(json, strlen(json), &fault);
    if (!cJSON_IsObject(added)) {
        section_lose(section, origin, "it is not a JSON object");
        cJSON_Delete(added);
        return;
    }
    cJSON *all = earlier ? cJSON_Parse(earlier) : cJSON_CreateObject();
    for (const cJSON *member = added->child; member; member = member->next) {
        cJSON_DeleteItemFromObjectCaseSensitive(all, member->string);
        json_attach(all, member->string, cJSON_Duplicate(member, true));
    }
    struct buf text = {0};
    json_print(all, &text);
    section->draft->failed |= text.failed;
    section_set(section, origin, "chat_template_kwargs", buf_text(&text));
    buf_free(&text);
    cJSON_Delete(added);
}

/* ---- Printing ---- */

static void print_section(const struct conf_section *section, struct buf *out)
{
    const char *mark = section->unfinished ? "; " : "";
    if (section->name)
        buf_printf(out, "\n%s[model %s]\n", mark, section->name);
    else
        buf_puts(out, "[roomd]\n");
    for (const struct conf_line *line = section->lines; line; line = line->next) {
        const char *quote = strcmp(line->key, "command") == 0 ? NULL : quote_for(line->text);
        quote = quote ? quote : "";
        buf_printf(out, "%s%s = %s%s%s\n", mark, line->key, quote, line->text, quote);
    }
    for (const char *note = buf_text(&section->lost), *end; (end = strchr(note, '\n'));
         note = end + 1)
        buf_printf(out, "; Not carried over: %.*s\n", (int)(end - note), note);
    if (section->needless.size_bytes)
        buf_printf(out, "; Not needed: %s\n", section->needless.data);
    out->failed |= section->lost.failed || section->needless.failed;
}

void draft_print(const struct conf_draft *draft, struct buf *out)
{
    out->failed |= draft->failed;
    for (const struct conf_section *section = &draft->daemon; section; section = section->next)
        print_section(section, out);
}
