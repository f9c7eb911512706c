#include "server/chat/schema/equality.h"

#include <string.h>

#include "server/chat/schema/decimal.h"

static bool numbers_are_equal(const cJSON *a, const cJSON *b)
{
    if (a->valuedouble != b->valuedouble)
        return false;
    struct decimal first = decimal_of(a);
    struct decimal second = decimal_of(b);
    return decimal_compare(&first, &second) == 0;
}

/* cJSON_Compare rounds numbers, and takes exponential time on nested objects. */
bool values_are_equal(struct validator *validator, const cJSON *a, const cJSON *b)
{
    if (!b || !validator_spend(validator, 4) || (a->type & 0xFF) != (b->type & 0xFF))
        return false;
    if (cJSON_IsNumber(a))
        return numbers_are_equal(a, b);
    if (cJSON_IsString(a))
        return strcmp(a->valuestring, b->valuestring) == 0;
    const cJSON *item = a->child;
    const cJSON *other = b->child;
    for (int64_t passed = 0; item && other; item = item->next, other = other->next) {
        const cJSON *counterpart = other;
        if (cJSON_IsObject(a) && validator_spend(validator, ++passed))
            counterpart = cJSON_GetObjectItemCaseSensitive(b, item->string);
        if (!values_are_equal(validator, item, counterpart))
            return false;
    }
    return !item && !other;
}

bool items_are_unique(struct validator *validator, const cJSON *array)
{
    for (const cJSON *item = array->child; item && validator_spend(validator, 1); item = item->next)
        for (const cJSON *other = item->next; other; other = other->next)
            if (values_are_equal(validator, item, other))
                return false;
    return true;
}
