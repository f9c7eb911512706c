/* Numbers as they were written, so that bounds and multiples are exact past a double's digits. */
#ifndef SERVER_CHAT_SCHEMA_DECIMAL_H
#define SERVER_CHAT_SCHEMA_DECIMAL_H

#include "base/json.h"

enum {
    DECIMAL_DIGITS_MAX = 320 /* later ones are dropped */
};

/* sign * 0.digits * 10^exponent. All zero is 0. */
struct decimal {
    int sign;
    int exponent;
    char digits[DECIMAL_DIGITS_MAX + 1]; /* with no 0 at either end */
};

struct decimal decimal_of(const cJSON *number);
/* From the shortest text that reads back as the finite `value`. */
struct decimal decimal_of_double(double value);

int decimal_compare(const struct decimal *a, const struct decimal *b);
/* How many digits it has after the point. */
int decimal_places(const struct decimal *value);
/* `factor` is not 0. */
bool decimal_is_multiple(const struct decimal *value, const struct decimal *factor);

#endif
