#include "systemd/service.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <syslog.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

/* Otherwise every entry names this file as its source. */
#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"

enum {
    MESSAGE_MAX_BYTES = 2100,
    FIELDS_MAX = 32,
    STATUS_MAX_BYTES = 512,
};

static struct iovec field_of(const char *text)
{
    return (struct iovec){.iov_base = (void *)text, .iov_len = strlen(text)};
}

static void write_journal(enum log_level level, const char *message, const char *const *fields)
{
    static const int priorities[] = {LOG_ERR, LOG_WARNING, LOG_INFO, LOG_DEBUG};
    char message_field[MESSAGE_MAX_BYTES];
    char priority_field[24];
    (void)snprintf(message_field, sizeof message_field, "MESSAGE=%s", message);
    (void)snprintf(priority_field, sizeof priority_field, "PRIORITY=%d", priorities[level]);
    struct iovec entry[FIELDS_MAX] = {field_of(message_field), field_of(priority_field)};
    int count = 2;
    for (; fields && *fields && count < FIELDS_MAX; fields++)
        entry[count++] = field_of(*fields);
    if (sd_journal_sendv(entry, count) < 0)
        log_print("<%d>%s\n", priorities[level], message);
}

void service_log_to_journal(void)
{
    /* The variable is inherited past redirections, so it counts only if it names our stderr. */
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    if (!stream || fstat(STDERR_FILENO, &status) < 0)
        return;
    char ours[48];
    (void)snprintf(ours, sizeof ours, "%ju:%ju", (uintmax_t)status.st_dev,
                   (uintmax_t)status.st_ino);
    if (strcmp(stream, ours) == 0)
        log_set_sink(write_journal);
}

int service_take_sockets(int *out_fds, size_t max_count, struct fault *fault)
{
    int count = sd_listen_fds(true);
    if (count < 0)
        return fault_set(fault, FAULT_SYSTEM, "cannot take systemd's sockets: %s",
                         strerror(-count));
    if ((size_t)count > max_count)
        return fault_set(fault, FAULT_INVALID, "systemd passed %d sockets; at most %zu are served",
                         count, max_count);
    for (int i = 0; i < count; i++) {
        out_fds[i] = SD_LISTEN_FDS_START + i;
        if (sd_is_socket(out_fds[i], AF_UNSPEC, SOCK_STREAM, true) <= 0)
            return fault_set(fault, FAULT_INVALID,
                             "socket %d from systemd is not a listening stream socket: "
                             "use ListenStream= with Accept=no",
                             i + 1);
    }
    return count;
}

bool service_is_supervised(void)
{
    return getenv("NOTIFY_SOCKET") != NULL;
}

void service_ready(void)
{
    (void)sd_notify(false, "READY=1");
}

void service_reloading(void)
{
    (void)sd_notifyf(false, "RELOADING=1\nMONOTONIC_USEC=%" PRId64, clock_kernel_us());
}

void service_stopping(int64_t within_ms)
{
    (void)sd_notifyf(false, "STOPPING=1\nEXTEND_TIMEOUT_USEC=%" PRId64 "000", within_ms);
}

void service_status(const char *format, ...)
{
    char line[STATUS_MAX_BYTES];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(line, sizeof line, format, args);
    va_end(args);
    text_flatten(line); /* a newline would start another assignment */
    (void)sd_notifyf(false, "STATUS=%s", line);
}

int64_t service_watchdog_interval_ms(void)
{
    uint64_t timeout_us = 0;
    if (sd_watchdog_enabled(false, &timeout_us) <= 0)
        return 0;
    return MAX((int64_t)(timeout_us / 2000), 1);
}

void service_feed_watchdog(void)
{
    (void)sd_notify(false, "WATCHDOG=1");
}
