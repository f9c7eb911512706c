/* Kernel files in a test's sandbox. Each call replaces what is at `folder`/`name`. */
#ifndef TESTS_SUPPORT_FAKE_FILES_H
#define TESTS_SUPPORT_FAKE_FILES_H

#include "base/util.h"
#include "tests/support/sandbox.h"

void fake_file(const char *folder, const char *name, const char *format, ...) PRINTF_LIKE(3, 4);
void fake_link(const char *folder, const char *name, const char *target);
/* Reading it then fails, even for root. */
void fake_unreadable(const char *folder, const char *name);

#endif
