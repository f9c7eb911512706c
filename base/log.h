/* One line per message, on stderr. Thread-safe, never allocates, and flattens control characters,
 * so a message may quote outside text. Prompts and keys never belong in one. */
#ifndef BASE_LOG_H
#define BASE_LOG_H

#include <stdbool.h>

#include "base/util.h"

enum log_level {
    LOG_LEVEL_ERROR,
    LOG_LEVEL_WARN,
    LOG_LEVEL_INFO,
    LOG_LEVEL_DEBUG
};

/* `fields` is NULL, or "NAME=value" strings that end with NULL. */
typedef void log_sink(enum log_level level, const char *message, const char *const *fields);

void log_set_level(enum log_level level);
/* "error", "warning", "info" or "debug". */
void log_set_level_by_name(const char *name);
bool log_shows(enum log_level level);

/* Sends messages to `sink` instead of stderr. Call it before threads start. */
void log_set_sink(log_sink *sink);
log_sink *log_get_sink(void);
/* For a sink: writes one message's line to stderr. */
void log_print(const char *format, ...) PRINTF_LIKE(1, 2);

/* Only a sink sees `fields`: the message must stand without them. */
void log_write(enum log_level level, const char *const *fields, const char *format, ...)
    PRINTF_LIKE(3, 4);

#define log_error(...) log_write(LOG_LEVEL_ERROR, NULL, __VA_ARGS__)
#define log_warn(...) log_write(LOG_LEVEL_WARN, NULL, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, NULL, __VA_ARGS__)
#define log_debug(...) log_write(LOG_LEVEL_DEBUG, NULL, __VA_ARGS__)

#endif
