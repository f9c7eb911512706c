#include "base/json_number.h"

#include <stdlib.h>
#include <string.h>

enum {
    EXACT_DIGITS = 15, /* an integer this short survives a double and cJSON's printing */
    CJSON_NUMBER_MAX_BYTES = 63,
};

static const char DIGITS[] = "0123456789";

const char *json_number_text(const cJSON *number, char spare[JSON_NUMBER_SPARE_BYTES])
{
    if (number->valuestring)
        return number->valuestring;
    for (int digits = EXACT_DIGITS; digits <= 17; digits++) {
        (void)snprintf(spare, JSON_NUMBER_SPARE_BYTES, "%.*g", digits, number->valuedouble);
        if (strtod(spare, NULL) == number->valuedouble)
            break;
    }
    return spare;
}

static void make_numbers_raw(cJSON *item)
{
    for (; item; item = item->next) {
        if (cJSON_IsNumber(item) && item->valuestring)
            item->type = (item->type & ~cJSON_Number) | cJSON_Raw;
        make_numbers_raw(item->child);
    }
}

cJSON *json_copy_to_print(const cJSON *item)
{
    cJSON *copy = cJSON_Duplicate(item, true);
    make_numbers_raw(copy);
    return copy;
}

/* The first number from `at` on, which is outside any string. Its size is 0 at the text's end. */
static const char *next_number(const char *at, size_t *out_bytes)
{
    for (; *at && *at != '-' && (*at < '0' || *at > '9'); at++)
        if (*at == '"')
            for (at++; *(at += strcspn(at, "\"\\")) == '\\';)
                at += 2;
    *out_bytes = strspn(at, "0123456789+-.eE");
    return at;
}

/* cJSON also takes "01" and "1.", which must not be passed on. */
static bool is_well_formed(const char *text, size_t size_bytes)
{
    const char *at = text + (*text == '-');
    size_t digits = *at == '0' ? 1 : strspn(at, DIGITS);
    at += digits;
    if (digits && *at == '.') {
        digits = strspn(++at, DIGITS);
        at += digits;
    }
    if (digits && (*at == 'e' || *at == 'E')) {
        at += 1 + (at[1] == '+' || at[1] == '-');
        digits = strspn(at, DIGITS);
        at += digits;
    }
    return digits && at == text + size_bytes;
}

static char *copy_text(const char *text, size_t size_bytes)
{
    char *copy = cJSON_malloc(size_bytes + 1);
    if (copy) {
        memcpy(copy, text, size_bytes);
        copy[size_bytes] = '\0';
    }
    return copy;
}

char *json_hide_long_numbers(const char *text, size_t size_bytes)
{
    char *copy = NULL;
    size_t number_bytes = 0;
    for (const char *at = text; *(at = next_number(at, &number_bytes)); at += number_bytes) {
        if (number_bytes <= CJSON_NUMBER_MAX_BYTES || !is_well_formed(at, number_bytes))
            continue;
        copy = copy ? copy : copy_text(text, size_bytes);
        if (!copy)
            break;
        memset(copy + (at - text), ' ', number_bytes);
        copy[at - text] = '0';
    }
    return copy;
}

static bool keep_number(cJSON *item, const char **rest)
{
    size_t size_bytes = 0;
    const char *text = next_number(*rest, &size_bytes);
    *rest = text + size_bytes;
    if ((size_bytes <= EXACT_DIGITS && strspn(text, "-0123456789") == size_bytes) ||
        !is_well_formed(text, size_bytes))
        return true;
    if (size_bytes > CJSON_NUMBER_MAX_BYTES)
        cJSON_SetNumberHelper(item, strtod(text, NULL));
    item->valuestring = copy_text(text, size_bytes);
    return item->valuestring != NULL;
}

/* The tree's numbers are in the order of the text's. */
static bool keep_numbers(cJSON *item, const char **rest)
{
    for (; item; item = item->next)
        if (!(cJSON_IsNumber(item) ? keep_number(item, rest) : keep_numbers(item->child, rest)))
            return false;
    return true;
}

bool json_keep_numbers(cJSON *tree, const char *text)
{
    return keep_numbers(tree, &text);
}
