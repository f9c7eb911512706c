#include "base/fault.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

PRINTF_LIKE(4, 0)
static int fill(struct fault *fault, enum fault_kind kind, const char *param, const char *format,
                va_list args)
{
    struct fault filled = {.kind = kind};
    COPY_TEXT(filled.param, param);
    (void)vsnprintf(filled.message, sizeof filled.message, format, args);
    text_scrub(filled.param);
    text_scrub(filled.message);
    *fault = filled;
    return -1;
}

int fault_set(struct fault *fault, enum fault_kind kind, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int result = fill(fault, kind, "", format, args);
    va_end(args);
    return result;
}

int fault_invalid(struct fault *fault, const char *param, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int result = fill(fault, FAULT_INVALID, param, format, args);
    va_end(args);
    return result;
}

int fault_no_memory(struct fault *fault)
{
    return fault_set(fault, FAULT_NO_MEMORY, "out of memory while handling this request");
}
