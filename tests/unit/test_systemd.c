#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/log.h"
#include "systemd/service.h"
#include "tests/support/sandbox.h"

enum {
    FIRST_PASSED_FD = 3
};

static int bound_socket(int type, const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    COPY_TEXT(address.sun_path, name);
    int fd = socket(AF_UNIX, type, 0);
    assert_true(fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0);
    return fd;
}

static const char *received(int fd)
{
    static char message[1024];
    ssize_t got_bytes = recv(fd, message, sizeof message - 1, MSG_DONTWAIT);
    message[MAX(got_bytes, 0)] = '\0';
    return message;
}

static void notifies_the_manager(void **state)
{
    (void)state;
    int fd = bound_socket(SOCK_DGRAM, "notify");
    setenv("NOTIFY_SOCKET", sandbox_path("notify"), true);
    service_ready();
    assert_string_equal(received(fd), "READY=1");
    service_status("loaded %s", "m\nMAINPID=1");
    assert_string_equal(received(fd), "STATUS=loaded m MAINPID=1");
    service_reloading();
    assert_contains(received(fd), "RELOADING=1\nMONOTONIC_USEC=");
    service_feed_watchdog();
    assert_string_equal(received(fd), "WATCHDOG=1");
    service_stopping(1500);
    assert_string_equal(received(fd), "STOPPING=1\nEXTEND_TIMEOUT_USEC=1500000");
    close(fd);
}

static void feeds_the_watchdog_twice_in_its_timeout(void **state)
{
    (void)state;
    unsetenv("WATCHDOG_USEC");
    unsetenv("WATCHDOG_PID");
    assert_int_equal(service_watchdog_interval_ms(), 0);
    setenv("WATCHDOG_USEC", "30000000", true);
    assert_int_equal(service_watchdog_interval_ms(), 15000);
}

static int take_one(size_t max_count, struct fault *fault)
{
    char pid[16];
    snprintf(pid, sizeof pid, "%d", getpid());
    setenv("LISTEN_PID", pid, true);
    setenv("LISTEN_FDS", "1", true);
    int fd = -1;
    int count = service_take_sockets(&fd, max_count, fault);
    assert_true(count < 0 || fd == FIRST_PASSED_FD);
    assert_null(getenv("LISTEN_FDS"));
    return count;
}

static void takes_only_listening_sockets(void **state)
{
    (void)state;
    struct fault fault;
    int unused = -1;
    assert_int_equal(service_take_sockets(&unused, 1, &fault), 0);
    assert_int_equal(dup2(bound_socket(SOCK_STREAM, "http"), FIRST_PASSED_FD), FIRST_PASSED_FD);
    assert_int_equal(take_one(1, &fault), -1);
    assert_contains(fault.message, "not a listening stream socket");
    assert_int_equal(listen(FIRST_PASSED_FD, 1), 0);
    assert_int_equal(take_one(0, &fault), -1);
    assert_int_equal(take_one(1, &fault), 1);
    assert_int_equal(fcntl(FIRST_PASSED_FD, F_GETFD), FD_CLOEXEC);
}

/* ---- In place of libsystemd's, which can only write to the machine's own journal ---- */

static struct buf entry;

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int sd_journal_sendv(const struct iovec *fields, int count)
{
    for (int i = 0; i < count; i++)
        buf_printf(&entry, "%.*s|", (int)fields[i].iov_len, (char *)fields[i].iov_base);
    return 0;
}

static void logs_fields_only_when_stderr_is_the_journal(void **state)
{
    (void)state;
    setenv("JOURNAL_STREAM", "1:0", true);
    service_log_to_journal();
    log_info("this line goes to stderr");
    assert_int_equal(entry.size_bytes, 0);

    struct stat status;
    assert_int_equal(fstat(STDERR_FILENO, &status), 0);
    char stream[48];
    snprintf(stream, sizeof stream, "%lu:%lu", status.st_dev, status.st_ino);
    setenv("JOURNAL_STREAM", stream, true);
    service_log_to_journal();
    log_write(LOG_LEVEL_WARN, (const char *[]){"OVER_BYTES=5", NULL}, "no room");
    assert_string_equal(buf_text(&entry), "MESSAGE=no room|PRIORITY=4|OVER_BYTES=5|");
    buf_free(&entry);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(notifies_the_manager),
        cmocka_unit_test(feeds_the_watchdog_twice_in_its_timeout),
        sandbox_test(takes_only_listening_sockets),
        cmocka_unit_test(logs_fields_only_when_stderr_is_the_journal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
