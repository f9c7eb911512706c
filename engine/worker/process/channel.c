#include "engine/worker/process/channel.h"

#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"

static struct wire_reader reader;

/* Never exit(): GPU runtimes crash and hang in their destructors, and the kernel frees it all. */
static _Noreturn void end_on(enum wire_status status)
{
    if (status == WIRE_NO_MEMORY)
        log_error("out of memory for a message to or from the daemon");
    else if (status == WIRE_MALFORMED)
        log_error("the daemon sent a malformed message");
    _exit(EXIT_FAILURE);
}

void channel_send(const struct control_message *message)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct buf outbox;
    size_t sent_bytes = 0;
    pthread_mutex_lock(&lock);
    control_put(&outbox, message);
    enum wire_status status;
    while ((status = wire_flush(&outbox, &sent_bytes, CONTROL_FD)) == WIRE_WAIT)
        poll(&(struct pollfd){.fd = CONTROL_FD, .events = POLLOUT}, 1, -1);
    if (status != WIRE_OK)
        end_on(status);
    pthread_mutex_unlock(&lock);
}

void channel_signal(enum control_kind kind)
{
    channel_send(&(struct control_message){.kind = kind});
}

void channel_fail(const struct fault *fault)
{
    channel_send(&(struct control_message){.kind = CONTROL_FAILED, .failed = *fault});
    _exit(EXIT_FAILURE);
}

bool channel_receive(int64_t deadline_ms, struct control_message *out)
{
    enum wire_status status;
    while ((status = control_read(&reader, CONTROL_FD, out)) == WIRE_WAIT) {
        struct pollfd control = {.fd = CONTROL_FD, .events = POLLIN};
        if (poll(&control, 1, clock_timeout_ms(deadline_ms)) == 0)
            return false;
    }
    if (status != WIRE_OK)
        end_on(status);
    return true;
}

void channel_keep(void)
{
    static struct wire_reader kept;
    kept = reader;
    reader = (struct wire_reader){0};
    buf_add(&reader.input, kept.input.data + kept.taken_bytes,
            kept.input.size_bytes - kept.taken_bytes);
}
