#include "admission/counters/process.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

/* The kernel's fixed inode number for the host's PID namespace. */
#define HOST_PID_NAMESPACE_INODE 0xEFFFFFFCU

bool process_read_status(const char *folder, struct buf *scratch, struct process_usage *out)
{
    (void)source_load(scratch, folder, "status");
    const char *text = buf_text(scratch);
    int64_t anonymous_bytes = source_number(text, "RssAnon", SOURCE_KB);
    int64_t shared_bytes = source_number(text, "RssShmem", SOURCE_KB);
    int64_t file_bytes = source_number(text, "RssFile", SOURCE_KB);
    int64_t high_water_bytes = source_number(text, "VmHWM", SOURCE_KB);
    if (anonymous_bytes < 0 || shared_bytes < 0 || file_bytes < 0 || high_water_bytes < 0)
        return false;
    out->host_bytes = anonymous_bytes + shared_bytes;
    out->file_bytes = file_bytes;
    out->peak_host_bytes = MAX(out->host_bytes, high_water_bytes - file_bytes);
    return true;
}

struct descriptor_search {
    char links[PATH_MAX], infos[PATH_MAX];
    struct buf *scratch;
    struct drm_tally *tally;
};

static bool field_is(const char *text, const char *name, const char *expected)
{
    const char *value = source_field(text, name);
    return value && strcspn(value, "\n") == strlen(expected) && text_starts_with(value, expected);
}

/* Newer kernels give the same figure under both names. */
static int64_t resident_bytes(const char *text, const char *name, const char *older_name)
{
    int64_t bytes = source_number(text, name, SOURCE_DRM);
    return bytes >= 0 ? bytes : source_number(text, older_name, SOURCE_DRM);
}

static void add_client(struct drm_tally *tally, const char *text)
{
    int64_t id = source_number(text, "drm-client-id", SOURCE_PLAIN);
    int64_t gtt_bytes = resident_bytes(text, "drm-resident-gtt", "drm-memory-gtt");
    int64_t vram_bytes = resident_bytes(text, "drm-resident-vram", "drm-memory-vram");
    if (id < 0 || gtt_bytes < 0 || vram_bytes < 0 || tally->client_count == DRM_CLIENTS_MAX ||
        !field_is(text, "drm-driver", "amdgpu") ||
        (tally->pci[0] && !field_is(text, "drm-pdev", tally->pci)))
        return;
    for (size_t i = 0; i < tally->client_count; i++)
        if (tally->client_ids[i] == id)
            return;
    tally->client_ids[tally->client_count++] = id;
    tally->gtt_bytes += gtt_bytes;
    tally->vram_bytes += vram_bytes;
}

static void add_descriptor(void *context, const char *name)
{
    static const char prefix[] = "/dev/dri/";
    struct descriptor_search *search = context;
    char link[PATH_MAX];
    char target[sizeof prefix] = "";
    source_path(link, "%s/%s", search->links, name);
    if (readlink(link, target, sizeof target - 1) > 0 && strcmp(target, prefix) == 0 &&
        source_load(search->scratch, search->infos, name) == READING_OK)
        add_client(search->tally, buf_text(search->scratch));
}

void process_add_drm(const char *folder, struct buf *scratch, struct drm_tally *tally)
{
    struct descriptor_search search = {.scratch = scratch, .tally = tally};
    source_path(search.links, "%s/fd", folder);
    source_path(search.infos, "%s/fdinfo", folder);
    (void)source_list(search.links, add_descriptor, &search);
}

struct kfd_search {
    char folder[PATH_MAX];
    int64_t gpu_id;
    struct buf *scratch;
    int64_t total_bytes;
};

static void add_kfd_file(void *context, const char *name)
{
    struct kfd_search *search = context;
    int64_t gpu_id = source_name_number(name, "vram_");
    int64_t bytes = 0;
    if (gpu_id >= 0 && (search->gpu_id < 0 || gpu_id == search->gpu_id) &&
        source_load_number(search->scratch, search->folder, name, &bytes) == READING_OK)
        search->total_bytes = MAX(0, search->total_bytes) + bytes;
}

/* KFD names processes by the host's PIDs: in a container, ours would name strangers. */
static bool in_own_pid_namespace(const char *root)
{
    char path[PATH_MAX];
    struct stat status;
    source_path(path, "%s/proc/self/ns/pid", root);
    return stat(path, &status) == 0 && status.st_ino != HOST_PID_NAMESPACE_INODE;
}

int64_t process_kfd_bytes(const char *root, pid_t pid, int64_t kfd_gpu_id, struct buf *scratch)
{
    struct kfd_search search = {.gpu_id = kfd_gpu_id, .scratch = scratch, .total_bytes = -1};
    source_path(search.folder, "%s/sys/class/kfd/kfd/proc/%d", root, (int)pid);
    if (!source_list(search.folder, add_kfd_file, &search) || in_own_pid_namespace(root))
        return -1;
    return search.total_bytes;
}
