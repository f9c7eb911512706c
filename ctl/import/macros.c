#include "ctl/import/macros.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

/* A macro can name itself, or double the one before it. */
enum {
    MACRO_DEPTH_MAX = 16,
    MACRO_USES_MAX = 4096,
    EXPANDED_MAX_BYTES = 65536,
    MACRO_NAME_BYTES = 128,
};

struct macro_expansion {
    const struct macro_scope *scope;
    struct buf text;
    int uses;
    bool is_raw; /* the last macro was a number or a boolean */
    struct fault *fault;
};

static int expand_text(struct macro_expansion *expansion, const char *text, int depth);

static int expand_name(struct macro_expansion *expansion, const char *name, int depth)
{
    const struct macro_scope *scope = expansion->scope;
    const cJSON *macro = cJSON_GetObjectItemCaseSensitive(scope->own, name);
    macro = macro ? macro : cJSON_GetObjectItemCaseSensitive(scope->shared, name);
    bool is_variable = text_starts_with(name, "env.");
    const char *value = is_variable ? getenv(name + strlen("env.")) : NULL;
    value = strcmp(name, "MODEL_ID") == 0 ? scope->model_id : value;
    expansion->is_raw = cJSON_IsRaw(macro);
    if (value) {
        buf_puts(&expansion->text, value);
        return 0;
    }
    if (macro && depth < MACRO_DEPTH_MAX && ++expansion->uses <= MACRO_USES_MAX)
        return expand_text(expansion, macro->valuestring ? macro->valuestring : "", depth + 1);
    buf_printf(&expansion->text, "${%s}", name);
    if (strcmp(name, "PORT") == 0 || strcmp(name, "PID") == 0)
        return 0;
    return fault_set(expansion->fault, FAULT_INVALID, "${%s} %s", name,
                     macro         ? "does not come to an end"
                     : is_variable ? "is not set here; set it, and import again"
                                   : "is not defined");
}

static int expand_text(struct macro_expansion *expansion, const char *text, int depth)
{
    int result = 0;
    bool has_lines = strchr(text, '\n');
    for (const char *at = text; *at;) {
        bool starts_line = has_lines && (at == text || at[-1] == '\n');
        size_t name_bytes = text_starts_with(at, "${") ? strcspn(at + 2, "} \n") : 0;
        if (expansion->text.size_bytes > EXPANDED_MAX_BYTES)
            return fault_set(expansion->fault, FAULT_INVALID, "it is longer than 64 KiB");
        if (starts_line && at[strspn(at, " \t")] == '#') {
            at += strcspn(at, "\n");
        } else if (name_bytes && name_bytes < MACRO_NAME_BYTES && at[2 + name_bytes] == '}') {
            char name[MACRO_NAME_BYTES];
            (void)snprintf(name, sizeof name, "%.*s", (int)name_bytes, at + 2);
            result |= expand_name(expansion, name, depth);
            at += name_bytes + strlen("${}");
        } else {
            buf_putc(&expansion->text, *at++);
        }
    }
    return result;
}

/* `*text` is cJSON's. */
static int replace(const struct macro_scope *scope, char **text, bool *out_raw, struct fault *fault)
{
    *out_raw = false;
    if (!strstr(*text, "${"))
        return 0;
    struct macro_expansion expansion = {.scope = scope, .fault = fault};
    int result = expand_text(&expansion, *text, 0);
    size_t size_bytes = expansion.text.size_bytes + 1;
    char *copy = expansion.text.failed ? NULL : cJSON_malloc(size_bytes);
    if (copy) {
        *out_raw = expansion.is_raw && text_starts_with(*text, "${") &&
                   strcmp(strchrnul(*text, '}'), "}") == 0;
        cJSON_free(*text);
        *text = memcpy(copy, buf_text(&expansion.text), size_bytes);
    }
    buf_free(&expansion.text);
    return copy ? result : fault_no_memory(fault);
}

int macros_expand(const struct macro_scope *scope, cJSON *item, struct fault *fault)
{
    int result = 0;
    bool is_raw = false;
    if (cJSON_IsString(item)) {
        result = replace(scope, &item->valuestring, &is_raw, fault);
        item->type = is_raw ? cJSON_Raw : cJSON_String;
    }
    for (cJSON *child = item->child; child; child = child->next) {
        if (child->string)
            result |= replace(scope, &child->string, &is_raw, fault);
        result |= macros_expand(scope, child, fault);
    }
    return result;
}
