#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

enum {
    MESSAGE_MAX_BYTES = 2048
};

static const char *const level_names[] = {"error", "warning", "info", "debug"};

/* Not through stdio, whose lock a blocked writer would hold against exit(). */
void log_print(const char *format, ...)
{
    char line[MESSAGE_MAX_BYTES + 16];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(line, sizeof line, format, args);
    va_end(args);
    ssize_t written_bytes = 0;
    for (const char *at = line; *at && written_bytes >= 0; at += MAX(written_bytes, 0))
        written_bytes = TEMP_FAILURE_RETRY(write(STDERR_FILENO, at, strlen(at)));
}

static void write_stderr(enum log_level level, const char *message, const char *const *fields)
{
    (void)fields;
    log_print("%s: %s\n", level_names[level], message);
}

static _Atomic enum log_level threshold = LOG_LEVEL_INFO;
static log_sink *current_sink = write_stderr;

void log_set_level(enum log_level level)
{
    threshold = level;
}

bool log_shows(enum log_level level)
{
    return level <= threshold;
}

void log_set_level_by_name(const char *name)
{
    for (size_t level = 0; level < COUNT_OF(level_names); level++)
        if (strcmp(name, level_names[level]) == 0)
            log_set_level((enum log_level)level);
}

void log_set_sink(log_sink *sink)
{
    current_sink = sink;
}

log_sink *log_get_sink(void)
{
    return current_sink;
}

void log_write(enum log_level level, const char *const *fields, const char *format, ...)
{
    if (!log_shows(level))
        return;
    char message[MESSAGE_MAX_BYTES];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(message, sizeof message, format, args);
    va_end(args);
    text_flatten(message);
    current_sink(level, message, fields);
}
