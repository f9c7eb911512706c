#include "server/chat/schema/decimal.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_number.h"

enum {
    EXPONENT_MAX = 100000000,
    FACTOR_DIGITS_MAX = 18, /* ten times as much fits 64 bits, and a double has fewer */
    USEFUL_ZEROS_MAX = 64,  /* such a factor holds fewer twos and fives than this */
};

struct decimal decimal_of(const cJSON *number)
{
    char spare[JSON_NUMBER_SPARE_BYTES];
    const char *at = json_number_text(number, spare);
    struct decimal value = {.sign = *at == '-' ? -1 : 1};
    size_t count = 0;
    bool after_point = false;
    for (at += *at == '-'; isdigit((unsigned char)*at) || *at == '.'; at++) {
        if (*at == '.') {
            after_point = true;
        } else if (*at == '0' && count == 0) {
            value.exponent -= after_point;
        } else {
            value.exponent += !after_point;
            if (count < DECIMAL_DIGITS_MAX)
                value.digits[count++] = *at;
        }
    }
    long power = *at ? strtol(at + 1, NULL, 10) : 0;
    value.exponent += (int)MAX(MIN(power, EXPONENT_MAX), -EXPONENT_MAX);
    while (count > 0 && value.digits[count - 1] == '0')
        value.digits[--count] = '\0';
    return count ? value : (struct decimal){0};
}

struct decimal decimal_of_double(double value)
{
    return decimal_of(&(cJSON){.type = cJSON_Number, .valuedouble = value});
}

int decimal_compare(const struct decimal *a, const struct decimal *b)
{
    if (a->sign != b->sign)
        return a->sign - b->sign;
    if (a->exponent != b->exponent)
        return a->sign * (a->exponent - b->exponent);
    int order = strcmp(a->digits, b->digits);
    return a->sign * order;
}

/* The power of ten of its last digit. */
static int last_place(const struct decimal *value)
{
    return value->exponent - (int)strlen(value->digits);
}

int decimal_places(const struct decimal *value)
{
    return MAX(-last_place(value), 0);
}

bool decimal_is_multiple(const struct decimal *value, const struct decimal *factor)
{
    int factor_digits = (int)strnlen(factor->digits, FACTOR_DIGITS_MAX);
    int zeros = last_place(value) - (factor->exponent - factor_digits);
    uint64_t divisor = 0;
    uint64_t remainder = 0;
    for (int i = 0; i < factor_digits; i++)
        divisor = divisor * 10 + (uint64_t)(factor->digits[i] - '0');
    if (!value->sign || zeros < 0 || !divisor)
        return !value->sign;
    for (const char *digit = value->digits; *digit; digit++)
        remainder = (remainder * 10 + (uint64_t)(*digit - '0')) % divisor;
    for (int i = 0; i < MIN(zeros, USEFUL_ZEROS_MAX); i++)
        remainder = remainder * 10 % divisor;
    return remainder == 0;
}
