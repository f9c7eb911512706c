/* Small templates, one for each kind of syntax. */
#ifndef TESTS_SUPPORT_CALL_TEMPLATES_H
#define TESTS_SUPPORT_CALL_TEMPLATES_H

#include <stddef.h>

enum {
    CALL_TEMPLATE_COUNT = 9
};

/* The first writes JSON between <tool_call> tags. Counts round and round. */
const char *call_template(size_t index);

#endif
