/* Arithmetic and array helpers. The macros evaluate their arguments more than once. */
#ifndef BASE_UTIL_H
#define BASE_UTIL_H

#include <stdio.h>
#include <sys/param.h> /* MIN, MAX */

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

/* Copies a string into a char array, cut to fit. */
#define COPY_TEXT(array, text)                                                                     \
    ((void)snprintf((array), sizeof(array), "%.*s", (int)sizeof(array) - 1, (text)))

#endif
