#include "admission/mailbox.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"

_Static_assert(sizeof(struct message) <= PIPE_BUF, "a message must be written in one piece");

int mailbox_open(struct mailbox *mailbox, struct fault *fault)
{
    int fds[2];
    if (pipe2(fds, O_CLOEXEC) < 0)
        return fault_set(fault, FAULT_SYSTEM, "cannot create a pipe: %s", strerror(errno));
    *mailbox = (struct mailbox){fds[0], fds[1]};
    return 0;
}

void mailbox_close(struct mailbox *mailbox)
{
    close(mailbox->read_fd);
    close(mailbox->write_fd);
}

void mailbox_send(const struct mailbox *mailbox, struct message message)
{
    while (write(mailbox->write_fd, &message, sizeof message) < 0 &&
           (errno == EINTR || errno == ENOMEM))
        ;
}

size_t mailbox_receive(const struct mailbox *mailbox, int64_t deadline_ms, struct message *out,
                       size_t capacity)
{
    struct pollfd watch = {.fd = mailbox->read_fd, .events = POLLIN};
    if (poll(&watch, 1, clock_timeout_ms(deadline_ms)) <= 0)
        return 0;
    ssize_t got_bytes = read(mailbox->read_fd, out, capacity * sizeof *out);
    return got_bytes < 0 ? 0 : (size_t)got_bytes / sizeof *out;
}
