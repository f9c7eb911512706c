/* The input is what an engine prints before it fails. It is cut into lines without loss, and
 * explained in valid text that ends with an external engine's last line. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <unistr.h>

#include "base/buf.h"
#include "base/units.h"
#include "engine/external/output.h"

#define LAST_LINE "\nthe last line"

enum {
    PIPE_BYTES = 4096,   /* the least that one holds */
    REFUSAL_BYTES = 300, /* admission puts that before the message of a FAULT_NO_ROOM */
};

static void print(struct output_lines *lines, const struct buf *text)
{
    int fds[2];
    if (pipe2(fds, O_NONBLOCK) < 0)
        abort();
    for (size_t at = 0; at < text->size_bytes; at += PIPE_BYTES) {
        if (write(fds[1], text->data + at, MIN(PIPE_BYTES, text->size_bytes - at)) < 0)
            abort();
        output_lines_read(lines, &fds[0]);
    }
    close(fds[1]);
    output_lines_read(lines, &fds[0]);
    if (fds[0] != -1)
        abort();
}

static void check_failure(const struct engine_failure *failure, const struct log_clues *clues)
{
    const char *message = failure->fault.message;
    bool no_room = failure->fault.kind == FAULT_NO_ROOM;
    if (u8_check((const uint8_t *)message, strlen(message)) || failure->refused_bytes < 0 ||
        failure->refused_bytes > SIZE_MAX_BYTES ||
        (no_room ? !clues->no_room || clues->gpu_fault
                 : failure->refused_bytes || failure->on_device))
        abort();
}

struct builtin {
    const char *unread;
    struct log_clues clues;
};

/* Each line is the start of the input's next one. */
static void take_line(void *owner, char *line)
{
    struct builtin *builtin = owner;
    const char *start = builtin->unread + strspn(builtin->unread, "\r\n");
    size_t wanted_bytes = MIN(strcspn(start, "\r\n"), sizeof((struct output_lines *)0)->line - 1);
    if (!*line || strlen(line) != wanted_bytes || memcmp(line, start, wanted_bytes) != 0)
        abort();
    builtin->unread = start + strcspn(start, "\r\n");
    log_clues_note(&builtin->clues, line, wanted_bytes % 2);
}

/* `plain` is `text` without its NUL bytes. */
static void explain_builtin(const struct buf *text, const struct buf *plain, enum fault_kind kind)
{
    struct builtin builtin = {.unread = plain->data};
    print(&(struct output_lines){.take = take_line, .owner = &builtin}, text);
    if (*builtin.unread)
        abort();
    struct engine_failure failure = {0};
    fault_set(&failure.fault, kind, "it failed");
    log_clues_explain(&builtin.clues, &failure);
    check_failure(&failure, &builtin.clues);
}

static void explain_external(const struct buf *text)
{
    struct output output;
    output_init(&output, "fuzz");
    print(&output.lines, text);
    struct engine_failure failure = {0};
    log_clues_describe_exit(1 << 8, &failure.fault);
    output_explain(&output, &failure);
    check_failure(&failure, &output.clues);
    const char *message = failure.fault.message;
    size_t added_bytes = failure.fault.kind == FAULT_NO_ROOM ? REFUSAL_BYTES : 0;
    if (!failure.quotes_command || strcmp(strrchr(message, '\n'), LAST_LINE) != 0 ||
        strlen(message) + added_bytes >= sizeof failure.fault.message)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    struct buf text = {0}, plain = {0};
    buf_add(&text, data, size_bytes);
    buf_puts(&text, LAST_LINE);
    for (const char *at = text.data; at < text.data + text.size_bytes; at += strlen(at) + 1)
        buf_puts(&plain, at);
    explain_builtin(&text, &plain, size_bytes % 2 ? FAULT_ENGINE : FAULT_BAD_FILE);
    explain_external(&text);
    buf_free(&text);
    buf_free(&plain);
    return 0;
}
