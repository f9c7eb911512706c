#include <errno.h>
#include <fcntl.h>
#include <poll.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/units.h"
#include "engine/interface/device.h"
#include "engine/process/child.h"
#include "engine/process/spawn.h"

enum {
    SILENCE_MAX_MS = 60000, /* it prints before each step, and one reads gigabytes of GPU code */
    EXIT_WAIT_MS = 2000,
    OUTPUT_MAX_BYTES = 16 * MIB,
    CHUNK_BYTES = 4096,
};

static int collect(int fd, struct buf *out, struct fault *fault)
{
    while (out->size_bytes < OUTPUT_MAX_BYTES) {
        if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, SILENCE_MAX_MS) == 0)
            return fault_set(fault, FAULT_TIMEOUT, "the engine hung for %d s",
                             SILENCE_MAX_MS / 1000);
        char *room = buf_reserve(out, CHUNK_BYTES);
        if (!room)
            return fault_no_memory(fault);
        ssize_t got_bytes = read(fd, room, CHUNK_BYTES);
        if (got_bytes <= 0)
            return 0;
        buf_commit(out, (size_t)got_bytes);
    }
    return fault_set(fault, FAULT_TOO_LARGE, "the engine printed more than %s",
                     size_format(OUTPUT_MAX_BYTES).text);
}

int engine_doctor(struct buf *out, struct fault *fault)
{
    struct child child = {.name = "doctor", .control_fd = -1, .output_fd = -1};
    int output[2] = {-1, -1};
    int error = pipe2(output, O_CLOEXEC) < 0
                    ? errno
                    : spawn_engine("--doctor", (struct spawn_fds){output[1], output[1], -1}, NULL,
                                   &child.pid);
    fd_close(&output[1]);
    errno = error;
    int result = error ? fault_set(fault, FAULT_ENGINE, "cannot start roomd-engine: %m")
                       : collect(output[0], out, fault);
    fd_close(&output[0]);
    if (!error && child_end(&child, clock_now_ms() + EXIT_WAIT_MS) && !result &&
        child.wait_status) {
        log_clues_describe_exit(child.wait_status, fault);
        result = -1;
    }
    child_close(&child);
    return result;
}
