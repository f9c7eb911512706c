#include "base/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistr.h>

#include "base/account.h"
#include "base/json_number.h"
#include "base/units.h"

enum {
    /* A node, and the allocator's rounding of it, its key and its string. */
    NODE_COST_BYTES = 144,
    ESCAPE_BYTES = 6,
};

static _Thread_local bool allocation_failed;

static void *allocate(size_t size_bytes)
{
    void *memory = account_malloc(size_bytes);
    allocation_failed |= !memory;
    return memory;
}

void json_init(void)
{
    cJSON_InitHooks(&(cJSON_Hooks){.malloc_fn = allocate, .free_fn = account_free});
}

static int reject(struct fault *fault, const char *what, size_t at_bytes)
{
    return fault_set(fault, FAULT_INVALID, "invalid JSON: %s at byte %zu", what, at_bytes);
}

/* Moves *at from a string's opening quote to its closing one. */
static int check_string(const char *text, size_t size_bytes, size_t *at, struct fault *fault)
{
    size_t i = *at + 1;
    for (; i < size_bytes && text[i] != '"'; i++) {
        if ((unsigned char)text[i] < ' ')
            return reject(fault, "an unescaped control character in a string", i);
        if (text[i] != '\\' || ++i >= size_bytes || text[i] != 'u')
            continue;
        char digits[5] = {0};
        memcpy(digits, text + i + 1, MIN(size_bytes - i - 1, (size_t)4));
        if (strspn(digits, "0123456789abcdefABCDEF") != 4)
            return reject(fault, "a \\u escape without four hex digits", i - 1);
        if (strcmp(digits, "0000") == 0)
            return reject(fault, "\\u0000 is not supported; it is", i - 1);
    }
    if (i >= size_bytes)
        return reject(fault, "a string that never ends, starting", *at);
    *at = i;
    return 0;
}

int json_check(const char *text, size_t size_bytes, size_t *out_tree_bytes, struct fault *fault)
{
    const char *invalid = (const char *)u8_check((const uint8_t *)text, size_bytes);
    if (invalid)
        return reject(fault, "invalid UTF-8", (size_t)(invalid - text));
    int depth = 0;
    size_t values = 1;
    for (size_t i = 0; i < size_bytes; i++) {
        char byte = text[i];
        if (byte == '\0')
            return reject(fault, "a NUL byte", i);
        if (byte == '"' && check_string(text, size_bytes, &i, fault) < 0)
            return -1;
        bool opens = byte == '[' || byte == '{';
        depth += opens - (byte == ']' || byte == '}');
        values += opens || byte == ',';
        if (depth > JSON_DEPTH_MAX)
            return fault_set(fault, FAULT_INVALID, "JSON is nested past %d levels at byte %zu",
                             JSON_DEPTH_MAX, i);
    }
    if (values > JSON_VALUES_MAX)
        return fault_set(fault, FAULT_TOO_LARGE, "JSON holds %zu values; at most %d are accepted",
                         values, JSON_VALUES_MAX);
    *out_tree_bytes = size_bytes + values * NODE_COST_BYTES;
    return 0;
}

/* The code unit of the \u escape at `at`, or -1. */
static long escaped_unit(const char *text, size_t size_bytes, size_t at)
{
    char digits[5] = {0};
    if (at + ESCAPE_BYTES > size_bytes || text[at] != '\\' || text[at + 1] != 'u')
        return -1;
    memcpy(digits, text + at + 2, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

static bool is_half(long unit, long first)
{
    return unit >= first && unit < first + 0x400;
}

void json_mend_escapes(char *text, size_t size_bytes)
{
    static const char mark[ESCAPE_BYTES] = {'\\', 'u', 'f', 'f', 'f', 'd'};
    for (size_t i = 0; i < size_bytes; i++) {
        if (text[i] != '\\')
            continue;
        long unit = escaped_unit(text, size_bytes, i);
        bool high = is_half(unit, 0xd800);
        if (high && is_half(escaped_unit(text, size_bytes, i + ESCAPE_BYTES), 0xdc00))
            i += ESCAPE_BYTES;
        else if (unit == 0 || high || is_half(unit, 0xdc00))
            memcpy(text + i, mark, sizeof mark);
        i++;
    }
}

/* *end is where it stopped. */
static cJSON *read_tree(const char *text, size_t size_bytes, const char **end)
{
    cJSON *tree = cJSON_ParseWithLengthOpts(text, size_bytes + 1, end, true);
    char *copy = tree || allocation_failed ? NULL : json_hide_long_numbers(text, size_bytes);
    if (copy) {
        tree = cJSON_ParseWithLengthOpts(copy, size_bytes + 1, end, true);
        *end = text + (*end - copy);
        cJSON_free(copy);
    }
    if (!tree || json_keep_numbers(tree, text))
        return tree;
    cJSON_Delete(tree);
    return NULL;
}

cJSON *json_parse(const char *text, size_t size_bytes, struct fault *fault)
{
    size_t tree_bytes = 0;
    if (json_check(text, size_bytes, &tree_bytes, fault) < 0)
        return NULL;
    const char *end = text;
    allocation_failed = false;
    cJSON *tree = read_tree(text, size_bytes, &end);
    if (!tree && allocation_failed)
        fault_no_memory(fault);
    else if (!tree && strncmp(end, "\\u", 2) == 0)
        reject(fault, "half of a surrogate pair", (size_t)(end - text));
    else if (!tree)
        reject(fault, *end ? "unexpected text" : "unexpected end", (size_t)(end - text));
    allocation_failed = false;
    return tree;
}

const cJSON *json_get(const cJSON *object, const char *name)
{
    const cJSON *item =
        cJSON_IsObject(object) ? cJSON_GetObjectItemCaseSensitive(object, name) : NULL;
    return cJSON_IsNull(item) ? NULL : item;
}

const char *json_get_string(const cJSON *object, const char *name)
{
    return cJSON_GetStringValue(json_get(object, name));
}

const char *json_get_text(const cJSON *object, const char *name)
{
    const char *text = json_get_string(object, name);
    return text ? text : "";
}

bool json_get_count(const cJSON *object, const char *name, int64_t *out)
{
    return json_to_int(json_get(object, name), out) && *out >= 0 && *out <= SIZE_MAX_BYTES;
}

bool json_to_int(const cJSON *item, int64_t *out)
{
    if (!cJSON_IsNumber(item) || !(fabs(item->valuedouble) <= 0x1p53) ||
        item->valuedouble != trunc(item->valuedouble))
        return false;
    *out = (int64_t)item->valuedouble;
    return true;
}

void json_add_int(cJSON *object, const char *name, int64_t value)
{
    /* cJSON prints large numbers through a double, and gets them wrong. */
    char digits[24];
    (void)snprintf(digits, sizeof digits, "%" PRId64, value);
    json_attach(object, name, cJSON_CreateRaw(digits));
}

void json_add_text(cJSON *object, const char *name, const char *text)
{
    json_attach(object, name, text ? cJSON_CreateString(text) : cJSON_CreateNull());
}

cJSON *json_attach(cJSON *parent, const char *name, cJSON *item)
{
    if (name ? cJSON_AddItemToObject(parent, name, item) : cJSON_AddItemToArray(parent, item))
        return item;
    cJSON_Delete(item);
    return NULL;
}

cJSON *json_append_object(cJSON *array)
{
    return json_attach(array, NULL, cJSON_CreateObject());
}

bool json_take_failure(void)
{
    bool failed = allocation_failed;
    allocation_failed = false;
    return failed;
}

void json_print(cJSON *tree, struct buf *out)
{
    char *text = allocation_failed ? NULL : cJSON_PrintUnformatted(tree);
    if (text)
        buf_puts(out, text);
    else
        out->failed = true;
    allocation_failed = false;
    cJSON_free(text);
    cJSON_Delete(tree);
}
