/* The checks of the GPU's driver, which need only /proc, /sys and /dev. */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/units.h"
#include "ctl/doctor/checkup.h"

#define KEPT_FROM_GTT_BYTES (4 * GIB) /* roomd's host term is the real guard */
#define LARGE_CARVE_OUT_BYTES (4 * GIB)

enum {
    FIX_BYTES = 512,
    FIRST_SHORT_TIMEOUT_KERNEL = 6019,
    SHORT_TIMEOUT_MS = 2000,
    AMPLE_TIMEOUT_MS = 10000,
    DEFAULT_GTT_MAX_PERCENT = 55, /* of RAM: the default is half, of a slightly different total */
};

static void choose_gpu(struct checkup *checkup)
{
    const struct config *config = checkup->config;
    struct amdgpu_list *list = amdgpu_list(config->probe_root);
    struct amdgpu *chosen = NULL;
    struct fault fault;
    if (!list)
        checkup_add(checkup, FINDING_PROBLEM, "gpu", NULL, "out of memory");
    else if (amdgpu_choose(list, config->gpu, &chosen, &fault) < 0)
        checkup_add(checkup, FINDING_PROBLEM, "gpu", "name one in the settings, as gpu = ADDRESS",
                    "%s", fault.message);
    else if (!chosen)
        checkup_add(checkup, FINDING_NOTE, "gpu", NULL,
                    "the amdgpu driver has no device%s%s, so the checks of ROCm are left out",
                    config->gpu[0] ? " at " : "", config->gpu);
    else
        checkup->gpu = *chosen;
    free(list);
}

static void describe_gpu(struct checkup *checkup)
{
    const struct readings *now = &checkup->readings;
    const struct amdgpu *gpu = &checkup->gpu;
    if (now->gtt.state != READING_OK || now->vram.state != READING_OK) {
        checkup_add(checkup, FINDING_PROBLEM, "gpu", "mount /sys readable",
                    "cannot read the mem_info files in %s", gpu->folder);
        return;
    }
    const char *kind = gpu->apu ? "an APU" : "a discrete GPU";
    const char *own_pool = gpu->apu ? "the carve-out" : "VRAM";
    checkup_add(checkup, FINDING_OK, "gpu", NULL,
                "%s is %s; GTT %s (%s used), VRAM %s (%s used); HIP allocates from %s",
                gpu->identity.pci,
                gpu->identity.gfx_target_version == STRIX_HALO_GFX_TARGET ? "Strix Halo" : kind,
                size_format(now->gtt.total_bytes).text, size_format(now->gtt.used_bytes).text,
                size_format(now->vram.total_bytes).text, size_format(now->vram.used_bytes).text,
                now->hip_uses_gtt ? "GTT" : own_pool);
}

/* Opens it, since access() does not ask the device cgroup. */
static void check_node(struct checkup *checkup, const char *check, const char *node,
                       enum finding_status severity)
{
    char path[PATH_MAX];
    source_path(path, "%s%s", checkup->config->probe_root, node);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    int error = errno;
    if (fd >= 0) {
        close(fd);
        checkup_add(checkup, FINDING_OK, check, NULL, "%s can be opened", node);
        return;
    }
    struct stat status;
    const struct group *group =
        stat(path, &status) == 0 && status.st_gid ? getgrgid(status.st_gid) : NULL;
    char fix[FIX_BYTES];
    if (error == ENOENT || error == EPERM)
        (void)snprintf(fix, sizeof fix,
                       "give a container `--device /dev/kfd --device /dev/dri`, and a systemd unit "
                       "DeviceAllow=char-kfd and char-drm without PrivateDevices; the kernel needs "
                       "CONFIG_HSA_AMD");
    else
        (void)snprintf(fix, sizeof fix, "run `sudo usermod -aG %s $USER`, then log in again",
                       group ? group->gr_name : "render");
    checkup_add(checkup, severity, check, fix, "cannot open %s: %s", node, strerror(error));
}

static enum finding_status gpu_status(const struct checkup *checkup)
{
    return strcmp(checkup->config->backend, "cpu") == 0 ? FINDING_NOTE : FINDING_PROBLEM;
}

static void check_access(struct checkup *checkup)
{
    check_node(checkup, "kfd", "/dev/kfd", checkup_hip_status(checkup));
    if (checkup->gpu.render_minor < 0)
        return;
    char node[32];
    (void)snprintf(node, sizeof node, "/dev/dri/renderD%d", checkup->gpu.render_minor);
    check_node(checkup, "render_node", node, gpu_status(checkup));
}

static int64_t advised_gtt_bytes(int64_t ram_bytes)
{
    return (ram_bytes - KEPT_FROM_GTT_BYTES) / GIB * GIB;
}

/* AMD's DKMS driver renames the module, and a parameter under the wrong name does nothing. */
static void advise_limit(const struct checkup *checkup, const char *first, int64_t limit_bytes,
                         char out[FIX_BYTES])
{
    (void)snprintf(out, FIX_BYTES,
                   "%sput %s.pages_limit=%lld (%s) on the kernel command line, and reboot", first,
                   amdgpu_ttm_module(checkup->config->probe_root),
                   (long long)(limit_bytes / KERNEL_PAGE_BYTES), size_format(limit_bytes).text);
}

static void check_gtt_limit(struct checkup *checkup)
{
    const struct readings *now = &checkup->readings;
    int64_t ram_bytes = now->host.total_bytes;
    int64_t advised_bytes = advised_gtt_bytes(ram_bytes);
    int64_t total_bytes = now->gtt.total_bytes;
    int64_t limit_bytes = now->ttm_limit_bytes > 0 ? now->ttm_limit_bytes : total_bytes;
    if (now->hip_uses_gtt && now->kfd_bank_bytes >= 0)
        limit_bytes = MIN(limit_bytes, now->kfd_bank_bytes);
    char fix[FIX_BYTES];
    if (limit_bytes + GIB < MIN(total_bytes, advised_bytes)) {
        advise_limit(checkup, "remove amdgpu.gttsize, ", MIN(total_bytes, advised_bytes), fix);
        checkup_add(checkup, gpu_status(checkup), "gtt_limit", fix,
                    "GTT shows %s, but past %s HIP is refused and Vulkan is swapped out: "
                    "amdgpu.gttsize is above "
                    "ttm.pages_limit",
                    size_format(total_bytes).text, size_format(limit_bytes).text);
        return;
    }
    limit_bytes = MIN(limit_bytes, total_bytes);
    advise_limit(checkup, "", advised_bytes, fix);
    bool could_grow = limit_bytes + GIB < advised_bytes;
    bool low = could_grow && limit_bytes <= ram_bytes / 100 * DEFAULT_GTT_MAX_PERCENT;
    checkup_add(checkup, low ? FINDING_PROBLEM : FINDING_OK, "gtt_limit", could_grow ? fix : NULL,
                "the GPU may use %s%s of %s of RAM%s", low ? "only " : "",
                size_format(MIN(limit_bytes, ram_bytes)).text, size_format(ram_bytes).text,
                low ? "; the kernel's default is half" : "");
}

static void check_carve_out(struct checkup *checkup)
{
    const struct readings *now = &checkup->readings;
    int64_t carve_out_bytes = now->vram.total_bytes;
    char fix[FIX_BYTES];
    advise_limit(checkup, "set the smallest UMA frame buffer size in the BIOS, ",
                 advised_gtt_bytes(now->host.total_bytes + carve_out_bytes - 512 * MIB), fix);
    if (carve_out_bytes > LARGE_CARVE_OUT_BYTES)
        checkup_add(checkup, checkup_hip_status(checkup), "carve_out", fix,
                    "the BIOS sets %s aside for the GPU; %s", size_format(carve_out_bytes).text,
                    now->hip_uses_gtt ? "HIP leaves it idle, and the CPU cannot use it"
                                      : "HIP can use no more than that, and the CPU none of it");
    else if (!now->hip_uses_gtt)
        checkup_add(checkup, checkup_hip_status(checkup), "carve_out",
                    "run Linux 6.18.4 or later, where HIP allocates from GTT",
                    "HIP can use only the carve-out of %s", size_format(carve_out_bytes).text);
    else
        checkup_add(checkup, FINDING_OK, "carve_out", NULL, "the BIOS sets only %s aside",
                    size_format(carve_out_bytes).text);
}

/* It stays a problem when `auto` has stepped aside to Vulkan, since the kernel is why. */
static void check_hip_hazard(struct checkup *checkup)
{
    const struct config *config = checkup->config;
    const struct hip_hazard *hazard =
        engine_hip_hazard(config->probe_root, checkup->gpu.identity.pci);
    if (hazard)
        checkup_add(checkup,
                    strcmp(config->backend, "auto") == 0 ? FINDING_PROBLEM
                                                         : checkup_hip_status(checkup),
                    "hip_kernel", hazard->fix, "%s", hazard->cause);
}

/* The parameter is one value, or "GFX,COMPUTE,SDMA,VIDEO". 0 is the default, and less is none. */
static void check_job_timeout(struct checkup *checkup)
{
    struct buf text = {0};
    bool known = source_load(&text, checkup->config->probe_root,
                             "sys/module/amdgpu/parameters/lockup_timeout") == READING_OK;
    const char *comma = strchr(buf_text(&text), ',');
    long timeout_ms = strtol(comma ? comma + 1 : buf_text(&text), NULL, 0);
    buf_free(&text);
    bool short_by_default = checkup->gpu.kernel_version >= FIRST_SHORT_TIMEOUT_KERNEL;
    if (!timeout_ms && short_by_default)
        timeout_ms = SHORT_TIMEOUT_MS;
    if (timeout_ms <= 0 || timeout_ms >= AMPLE_TIMEOUT_MS)
        return;
    bool hurts = known && checkup->device.backend == ENGINE_BACKEND_VULKAN;
    checkup_add(checkup, hurts ? FINDING_PROBLEM : FINDING_NOTE, "job_timeout",
                ENGINE_JOB_TIMEOUT_FIX,
                "%sthe kernel resets the GPU when a Vulkan job takes %g s, as a long prefill's can",
                known ? "" : "by default, ", (double)timeout_ms / 1000);
}

void check_kernel(struct checkup *checkup)
{
    const struct readings *now = &checkup->readings;
    choose_gpu(checkup);
    if (!checkup->gpu.identity.pci[0])
        return;
    describe_gpu(checkup);
    check_access(checkup);
    check_hip_hazard(checkup);
    check_job_timeout(checkup);
    if (!now->apu || now->host.state != READING_OK || now->gtt.state != READING_OK ||
        now->vram.state != READING_OK)
        return;
    if (now->hip_uses_gtt || checkup->device.backend == ENGINE_BACKEND_VULKAN)
        check_gtt_limit(checkup);
    check_carve_out(checkup);
}
