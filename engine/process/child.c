#include "engine/process/child.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "base/version.h"
#include "engine/process/spawn.h"

enum {
    /* An exit shows as a hang-up, unless a process that it started holds the socket. */
    EXIT_CHECK_MS = 1000,
    /* Complaints that the engine has outlived by this much explain no later failure. */
    CLUE_LIFE_MS = 1000,
};

static const char *after(const char *line, const char *prefix)
{
    return text_starts_with(line, prefix) ? line + strlen(prefix) : NULL;
}

/* The engine's own log marks each line's level. Unmarked lines are a library's last words. */
static void take_line(void *owner, char *line)
{
    struct child *child = owner;
    const char *news = after(line, "info: " ENGINE_NOTICE);
    const char *notice = news ? news : after(line, "warning: " ENGINE_NOTICE);
    if (notice) {
        log_write(news ? LOG_LEVEL_INFO : LOG_LEVEL_WARN, NULL, "%s: %s", child->name, notice);
        return;
    }
    log_debug("%s[%d]: %s", child->name, (int)child->pid, line);
    if (after(line, "info: "))
        return;
    const char *warning = after(line, "warning: ");
    const char *text = warning ? warning : after(line, "error: ");
    log_clues_note(&child->clues, text ? text : line, !warning);
    child->last_clue_ms = clock_now_ms();
}

int child_start(struct child *child, const char *name, const char *const *environment,
                int submit_fd, struct fault *fault)
{
    *child = (struct child){.name = name, .output = {.take = take_line, .owner = child}};
    struct spawn_fds fds = {.submit = submit_fd};
    int error = spawn_open_fds(&fds, &child->control_fd, &child->output_fd);
    if (!error)
        error = spawn_engine(NULL, fds, environment, &child->pid);
    fd_close(&fds.control);
    fd_close(&fds.output);
    if (!error)
        return 0;
    child_close(child);
    return spawn_explain(error, "roomd-engine", fault);
}

void child_describe_exit(struct child *child, struct fault *out)
{
    log_clues_describe_exit(child->wait_status, out);
    child->clues.last[0] = '\0';
}

void child_send(struct child *child, const struct control_message *message)
{
    control_put(&child->outbox, message);
}

static void note_ending(struct child *child)
{
    if (!child->ending_since_ms)
        child->ending_since_ms = clock_now_ms();
}

static bool has_ended(const struct child *child)
{
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)child->pid, &info, WEXITED | WNOHANG | WNOWAIT) < 0 || info.si_pid;
}

static void reap(struct child *child)
{
    /* While it is unreaped, its group's id cannot be anyone else's. */
    child_kill(child);
    struct rusage used = {0};
    struct rusage own = {0};
    wait4(child->pid, &child->wait_status, 0, &used);
    getrusage(RUSAGE_SELF, &own);
    /* A process starts with its parent's high-water mark. */
    child->peak_rss_bytes = used.ru_maxrss > own.ru_maxrss ? used.ru_maxrss * KIB : 0;
    child->exited = true;
    output_lines_read(&child->output, &child->output_fd);
}

static enum child_news give_up(struct child *child, struct control_message *out,
                               enum wire_status status)
{
    child_kill(child);
    if (status == WIRE_NO_MEMORY)
        fault_no_memory(&out->failed);
    else if (status == WIRE_MALFORMED)
        fault_set(&out->failed, FAULT_ENGINE, "the engine sent a malformed message");
    return CHILD_FAILED;
}

/* CHILD_LATE means that nothing has come. */
static enum child_news read_message(struct child *child, struct control_message *out)
{
    while (!child->ending_since_ms) {
        enum wire_status status = wire_flush(&child->outbox, &child->sent_bytes, child->control_fd);
        if (status != WIRE_NO_MEMORY)
            status = control_read(&child->reader, child->control_fd, out);
        /* Second, so that whatever it printed before a message is known with the message. */
        output_lines_read(&child->output, &child->output_fd);
        if (status == WIRE_CLOSED)
            note_ending(child);
        if (status == WIRE_CLOSED || status == WIRE_WAIT)
            break;
        if (status != WIRE_OK)
            return give_up(child, out, status);
        if (child->greeted == (out->kind == CONTROL_HELLO))
            return give_up(child, out, WIRE_MALFORMED);
        if (out->kind == CONTROL_FAILED)
            return give_up(child, out, WIRE_OK);
        if (out->kind == CONTROL_WORKING && clock_now_ms() - child->last_clue_ms > CLUE_LIFE_MS)
            child->clues = (struct log_clues){0};
        if (child->greeted)
            return CHILD_MESSAGE;
        if (strcmp(out->version, ROOMD_BUILD)) {
            fault_set(&out->failed, FAULT_ENGINE,
                      "roomd-engine is version %s, but this roomd is %s: restart roomd after an "
                      "upgrade",
                      out->version, ROOMD_BUILD);
            return give_up(child, out, WIRE_OK);
        }
        child->greeted = true;
    }
    return CHILD_LATE;
}

/* True if `wake_fd` is readable. */
static bool sleep_until_news(struct child *child, int wake_fd, int64_t deadline_ms)
{
    int64_t now_ms = clock_now_ms();
    int64_t pause_ms = EXIT_CHECK_MS;
    if (child->ending_since_ms)
        pause_ms = MIN(pause_ms, 1 + (now_ms - child->ending_since_ms) / 8);
    struct pollfd fds[] = {
        {.fd = wake_fd, .events = POLLIN},
        {.fd = child->output_fd, .events = POLLIN},
        {.fd = child->ending_since_ms ? -1 : child->control_fd,
         .events = child->outbox.size_bytes ? POLLIN | POLLOUT : POLLIN},
    };
    poll(fds, COUNT_OF(fds), clock_timeout_ms(MIN(deadline_ms, now_ms + pause_ms)));
    if (fds[1].revents)
        output_lines_read(&child->output, &child->output_fd);
    return fds[0].revents != 0;
}

enum child_news child_wait(struct child *child, int wake_fd, int64_t deadline_ms,
                           struct control_message *out)
{
    while (!child->exited) {
        /* Asked first, so that its last messages are read before its exit is told. */
        bool ended = has_ended(child);
        enum child_news news = read_message(child, out);
        if (news != CHILD_LATE)
            return news;
        if (ended)
            reap(child);
        else if (clock_now_ms() >= deadline_ms)
            return CHILD_LATE;
        else if (sleep_until_news(child, wake_fd, deadline_ms))
            return CHILD_WOKEN;
    }
    return CHILD_EXITED;
}

void child_kill(struct child *child)
{
    if (!child->exited)
        kill(-child->pid, SIGKILL);
    note_ending(child);
}

bool child_end(struct child *child, int64_t deadline_ms)
{
    struct control_message ignored;
    child_kill(child);
    return child_wait(child, -1, deadline_ms, &ignored) == CHILD_EXITED;
}

void child_close(struct child *child)
{
    fd_close(&child->control_fd);
    fd_close(&child->output_fd);
    wire_reader_free(&child->reader);
    buf_free(&child->outbox);
}
