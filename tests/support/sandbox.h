/* cmocka, and an empty working directory for each test. */
#ifndef TESTS_SUPPORT_SANDBOX_H
#define TESTS_SUPPORT_SANDBOX_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#define sandbox_test(function)                                                                     \
    cmocka_unit_test_setup_teardown(function, sandbox_enter, sandbox_leave)

#define assert_contains(text, part) sandbox_assert_contains((text), (part), __FILE__, __LINE__)

int sandbox_enter(void **state);
/* Removes the folder and returns to the earlier working directory. */
int sandbox_leave(void **state);

/* The absolute form of a path in the folder. Valid until the next call. */
const char *sandbox_path(const char *path);

/* These create the parent folders too. */
void sandbox_write(const char *path, const void *data, size_t size_bytes);
void sandbox_write_text(const char *path, const char *text);
void sandbox_link(const char *path, const char *target);

void sandbox_assert_contains(const char *text, const char *part, const char *file, int line);

#endif
