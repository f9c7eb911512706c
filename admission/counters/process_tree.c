#include "admission/counters/process_tree.h"

#include <stdlib.h>

#include "admission/counters/process.h"
#include "base/descendants.h"

/* Forked workers share most of their pages, so each takes only its part of them. -1 for a process
 * that we may not inspect. */
static int64_t proportional_bytes(const char *folder, struct buf *scratch)
{
    (void)source_load(scratch, folder, "smaps_rollup");
    int64_t anonymous_bytes = source_number(buf_text(scratch), "Pss_Anon", SOURCE_KB);
    int64_t shared_bytes = source_number(buf_text(scratch), "Pss_Shmem", SOURCE_KB);
    return anonymous_bytes < 0 || shared_bytes < 0 ? -1 : anonymous_bytes + shared_bytes;
}

static void add_process(const char *folder, bool alone, struct buf *scratch, struct tree_usage *out)
{
    struct process_usage usage;
    if (!process_read_status(folder, scratch, &usage))
        return;
    int64_t file_bytes = source_number(buf_text(scratch), "RssFile", SOURCE_KB);
    /* That walks the page tables, which a lone process can be spared. */
    int64_t share_bytes = alone ? -1 : proportional_bytes(folder, scratch);
    out->held.host_bytes += share_bytes < 0 ? usage.host_bytes : share_bytes;
    out->largest_file_bytes = MAX(out->largest_file_bytes, file_bytes);
    out->process_count++;
}

bool tree_measure_on(const struct tree_scope *scope, pid_t ancestor, struct tree_usage *out)
{
    char proc[PATH_MAX];
    size_t count = 0;
    source_path(proc, "%s/proc", scope->proc_root);
    pid_t *members = descendants_list(proc, ancestor, &count);
    if (!members)
        return false;
    struct buf scratch = {0};
    struct drm_tally drm = {.pci = scope->pci};
    int64_t kfd_bytes = -1;
    *out = (struct tree_usage){0};
    for (size_t i = 0; i < count; i++) {
        char folder[PATH_MAX];
        source_path(folder, "%s/%d", proc, (int)members[i]);
        add_process(folder, count == 1, &scratch, out);
        process_add_drm(folder, &scratch, &drm);
        int64_t asked_bytes =
            process_kfd_bytes(scope->kfd_root, members[i], scope->kfd_gpu_id, &scratch);
        if (asked_bytes >= 0)
            kfd_bytes = MAX(0, kfd_bytes) + asked_bytes;
    }
    out->held.device_bytes = MAX(kfd_bytes, drm.gtt_bytes + drm.vram_bytes);
    out->device_known = drm.client_count > 0 || kfd_bytes >= 0;
    out->gtt_bytes = drm.gtt_bytes;
    out->vram_bytes = drm.vram_bytes;
    buf_free(&scratch);
    free(members);
    return true;
}

bool tree_measure(const char *root, pid_t ancestor, struct tree_usage *out)
{
    struct tree_scope all = {.proc_root = root, .kfd_root = root, .pci = "", .kfd_gpu_id = -1};
    return tree_measure_on(&all, ancestor, out);
}
