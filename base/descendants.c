#include "base/descendants.h"

#include <dirent.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

enum {
    STAT_MAX_BYTES = 4096
};

struct process {
    pid_t pid, parent;
};

static void note_process(const char *proc, const char *name, struct buf *stat, struct buf *all)
{
    char path[PATH_MAX];
    buf_truncate(stat, 0);
    if (name[strspn(name, "0123456789")] ||
        snprintf(path, sizeof path, "%s/%s/stat", proc, name) >= PATH_MAX ||
        file_read(path, STAT_MAX_BYTES, stat) < 0)
        return;
    /* "PID (NAME) STATE PARENT ...", where the name may hold anything. */
    const char *after_name = strrchr(buf_text(stat), ')');
    if (!after_name || strlen(after_name) <= strlen(") S "))
        return;
    struct process process = {.pid = (pid_t)strtol(name, NULL, 10),
                              .parent = (pid_t)strtol(after_name + strlen(") S "), NULL, 10)};
    buf_add(all, &process, sizeof process);
}

/* Each process is taken once, so parents that changed while they were read cannot make a loop. */
static size_t gather(struct process *all, size_t count, pid_t ancestor, pid_t *out)
{
    size_t found = 0;
    for (size_t expanded = 0; expanded <= found; expanded++) {
        pid_t parent = expanded ? out[expanded - 1] : ancestor;
        for (size_t i = found; i < count; i++) {
            if (all[i].parent != parent)
                continue;
            out[found] = all[i].pid;
            all[i] = all[found++];
        }
    }
    return found;
}

pid_t *descendants_list(const char *proc, pid_t ancestor, size_t *out_count)
{
    DIR *folder = opendir(proc);
    if (!folder)
        return NULL;
    struct buf stat = {0};
    struct buf all = {0};
    for (const struct dirent *entry; (entry = readdir(folder));)
        note_process(proc, entry->d_name, &stat, &all);
    closedir(folder);
    size_t count = all.size_bytes / sizeof(struct process);
    pid_t *pids = count && !all.failed && !stat.failed ? calloc(count, sizeof *pids) : NULL;
    if (pids)
        *out_count = gather((struct process *)all.data, count, ancestor, pids);
    buf_free(&stat);
    buf_free(&all);
    return pids;
}
