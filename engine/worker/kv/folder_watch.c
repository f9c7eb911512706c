#include "engine/worker/kv/folder_watch.h"

#include <errno.h>
#include <poll.h>

#include "base/thread.h"
#include "engine/worker/kv/state_dir.h"

enum {
    STACK_BYTES = 256 << 10,
    PERIOD_MS = 500, /* inotify says nothing of a deleted folder while it is held open */
};

struct folder_watch {
    const struct engine_saving *saving;
    int claimed_fd;
    void (*lost)(void);
};

static void *run(void *data)
{
    const struct folder_watch *watch = data;
    while (!state_dir_is_gone(watch->saving, watch->claimed_fd))
        poll(NULL, 0, PERIOD_MS);
    watch->lost();
    return NULL;
}

int folder_watch_start(const struct engine_saving *saving, int claimed_fd, void (*lost)(void),
                       struct fault *fault)
{
    static struct folder_watch watch;
    watch = (struct folder_watch){saving, claimed_fd, lost};
    errno = thread_start(NULL, "folder-watch", STACK_BYTES, run, &watch);
    return errno ? fault_set(fault, FAULT_NO_ROOM, "cannot start a thread: %m") : 0;
}
