#include "server/ctl/tree.h"

#include <stdlib.h>
#include <string.h>

#include "admission/counters/process.h"

struct process {
    pid_t pid, parent;
};

struct census {
    char proc[PATH_MAX];
    struct buf scratch;
    struct buf processes; /* an array of struct process */
};

static void note_process(void *context, const char *name)
{
    struct census *census = context;
    struct process process = {.pid = (pid_t)source_name_number(name, "")};
    char folder[PATH_MAX];
    source_path(folder, "%s/%s", census->proc, name);
    if (process.pid <= 0 || source_load(&census->scratch, folder, "stat") != READING_OK)
        return;
    /* "PID (NAME) STATE PARENT ...", where the name may hold anything. */
    const char *after_name = strrchr(buf_text(&census->scratch), ')');
    if (!after_name || strlen(after_name) <= strlen(") S "))
        return;
    process.parent = (pid_t)strtol(after_name + strlen(") S "), NULL, 10);
    buf_add(&census->processes, &process, sizeof process);
}

/* Moves the descendants to the front, and returns how many there are. */
static size_t gather_descendants(struct process *all, size_t count, pid_t ancestor)
{
    size_t found = 0;
    for (size_t expanded = 0; expanded <= found; expanded++) {
        pid_t parent = expanded ? all[expanded - 1].pid : ancestor;
        for (size_t i = found; i < count; i++) {
            if (all[i].parent != parent)
                continue;
            struct process child = all[i];
            all[i] = all[found];
            all[found++] = child;
        }
    }
    return found;
}

/* Forked workers share most of their pages, so each takes only its part of them. -1 for a process
 * that we may not inspect. */
static int64_t proportional_bytes(const char *folder, struct buf *scratch)
{
    (void)source_load(scratch, folder, "smaps_rollup");
    int64_t anonymous_bytes = source_number(buf_text(scratch), "Pss_Anon", SOURCE_KB);
    int64_t shared_bytes = source_number(buf_text(scratch), "Pss_Shmem", SOURCE_KB);
    return anonymous_bytes < 0 || shared_bytes < 0 ? -1 : anonymous_bytes + shared_bytes;
}

static void add_up(const char *root, struct census *census, size_t count, struct tree_usage *out)
{
    const struct process *members = (const struct process *)census->processes.data;
    struct buf *scratch = &census->scratch;
    struct drm_tally drm = {.pci = ""};
    int64_t kfd_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        char folder[PATH_MAX];
        struct process_usage usage;
        source_path(folder, "%s/%d", census->proc, (int)members[i].pid);
        if (!process_read_status(folder, scratch, &usage))
            continue;
        int64_t file_bytes = source_number(buf_text(scratch), "RssFile", SOURCE_KB);
        /* That walks the page tables, which a lone process can be spared. */
        int64_t share_bytes = count > 1 ? proportional_bytes(folder, scratch) : -1;
        int64_t asked_bytes = process_kfd_bytes(root, members[i].pid, -1, scratch);
        process_add_drm(folder, scratch, &drm);
        kfd_bytes += MAX(0, asked_bytes);
        out->held.host_bytes += share_bytes < 0 ? usage.host_bytes : share_bytes;
        out->largest_file_bytes = MAX(out->largest_file_bytes, file_bytes);
        out->process_count++;
    }
    out->held.device_bytes = MAX(kfd_bytes, drm.gtt_bytes + drm.vram_bytes);
}

bool tree_measure(const char *root, pid_t ancestor, struct tree_usage *out)
{
    struct census census = {0};
    source_path(census.proc, "%s/proc", root);
    bool listed = source_list(census.proc, note_process, &census) && census.processes.data &&
                  !census.processes.failed;
    if (listed) {
        size_t count =
            gather_descendants((struct process *)census.processes.data,
                               census.processes.size_bytes / sizeof(struct process), ancestor);
        *out = (struct tree_usage){0};
        add_up(root, &census, count, out);
    }
    buf_free(&census.scratch);
    buf_free(&census.processes);
    return listed;
}
