/* Messages to the admission thread. They travel through a pipe, so sending one takes no memory
 * and cannot fail; the admission thread itself never sends. */
#ifndef ADMISSION_MAILBOX_H
#define ADMISSION_MAILBOX_H

#include "engine/engine.h"

enum message_kind {
    MESSAGE_SUBMIT,   /* subject: a ticket */
    MESSAGE_WITHDRAW, /* subject: a ticket, which the thread then frees */
    MESSAGE_ENGINE,   /* subject: a holder; report */
    MESSAGE_SAMPLED,
    MESSAGE_RECONFIGURE, /* subject: a reconfiguration, which the thread then frees */
    MESSAGE_ANNOUNCE_STOP,
    MESSAGE_CLOSE,
    MESSAGE_REVOKE,
    MESSAGE_QUIT,
};

struct message {
    enum message_kind kind;
    void *subject;
    struct engine_report report;
};

struct mailbox {
    int read_fd, write_fd;
};

int mailbox_open(struct mailbox *mailbox, struct fault *fault);
void mailbox_close(struct mailbox *mailbox);
void mailbox_send(const struct mailbox *mailbox, struct message message);
/* Waits for messages until the deadline. Returns how many it put in `out`. */
size_t mailbox_receive(const struct mailbox *mailbox, int64_t deadline_ms, struct message *out,
                       size_t capacity);

#endif
