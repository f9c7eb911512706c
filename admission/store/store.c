#include "admission/store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/units.h"

enum {
    FILE_MAX_BYTES = 1 << 20
};

static void read_boot_id(struct store *store)
{
    struct buf text = {0};
    if (file_read("/proc/sys/kernel/random/boot_id", sizeof store->boot_id, &text) == 0)
        COPY_TEXT(store->boot_id, buf_text(&text));
    store->boot_id[strcspn(store->boot_id, "\n")] = '\0';
    buf_free(&text);
}

int store_open(struct store *store, const char *folder, struct fault *fault)
{
    *store = (struct store){.folder = folder, .lock_fd = -1, .writer = writer_start()};
    if (!store->writer)
        return fault_no_memory(fault);
    read_boot_id(store);
    char plans[PATH_MAX];
    (void)snprintf(plans, sizeof plans, "%s/plans", folder);
    int result = file_make_folders(plans);
    if (result < 0) {
        log_warn("cannot create %s: %s. Plans and leases will not outlast this run; set state_dir",
                 plans, strerror(-result));
        return 0;
    }
    store->lock_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    store->keeps_leases = flock(store->lock_fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
    if (!store->keeps_leases)
        log_warn("another roomd keeps its leases in %s, so ours will not outlast this run; give "
                 "each its own state_dir",
                 folder);
    return 0;
}

void store_close(struct store *store)
{
    writer_stop(store->writer);
    if (store->lock_fd >= 0)
        close(store->lock_fd);
}

cJSON *store_read_json(const char *path, struct fault *fault)
{
    struct buf text = {0};
    cJSON *tree = NULL;
    int result = file_read(path, FILE_MAX_BYTES, &text);
    if (result < 0)
        fault_set(fault, result == -ENOENT ? FAULT_NOT_FOUND : FAULT_SYSTEM, "%s",
                  strerror(-result));
    else
        tree = json_parse(buf_text(&text), text.size_bytes, fault);
    buf_free(&text);
    return tree;
}
