/* The input is each of several files of /proc and /sys at once, and then a process's name. Sizes
 * stay in range, a hazard needs its evidence, and no name changes a count of page faults. */
#include <stdlib.h>
#include <string.h>

#include "admission/counters/amdgpu.h"
#include "admission/counters/host.h"
#include "base/units.h"
#include "engine/interface/device.h"
#include "engine/process/patience.h"
#include "tests/fuzz/scratch_folder.h"
#include "tests/support/fake_files.h"

#define GPU_PCI "0000:c5:00.0"
#define KFD_NODE "sys/class/kfd/kfd/topology/nodes/1"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes);

static char input_path[PATH_MAX];

static void make_tree(void)
{
    static const char *const names[] = {
        "proc/meminfo",
        "proc/zoneinfo",
        "proc/spl/kstat/zfs/arcstats",
        "sys/module/ttm/parameters/pages_limit",
        ("sys/bus/pci/devices/" GPU_PCI "/fw_version/mes_fw_version"),
        (KFD_NODE "/properties"),
        (KFD_NODE "/mem_banks/0/properties"),
    };
    scratch_make();
    source_path(input_path, "%s/input", scratch_folder);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        fake_link(scratch_folder, names[i], input_path);
}

static bool has_line(const char *text, const char *start)
{
    for (const char *at = text; (at = strstr(at, start)); at++)
        if (at == text || at[-1] == '\n')
            return true;
    return false;
}

static void check_hazard(const char *text)
{
    const struct hip_hazard *of_any = engine_hip_hazard(scratch_folder, "");
    const struct hip_hazard *of_ours = engine_hip_hazard(scratch_folder, GPU_PCI);
    if (of_ours && of_ours != of_any)
        abort();
    if (of_any && (!has_line(text, "gfx_target_version ") || !strstr(text, "110501")))
        abort();
    /* Only our GPU has a firmware file. */
    if (of_any && strstr(of_any->cause, "firmware") &&
        (!of_ours || !has_line(text, "cwsr_size ") || strtol(text, NULL, 16) != 0x83))
        abort();
}

static void check_size(int64_t size_bytes, int64_t least_bytes)
{
    if (size_bytes < least_bytes || size_bytes > SIZE_MAX_BYTES)
        abort();
}

static void check_counters(void)
{
    struct buf text = {0};
    struct readings now = READINGS_NONE;
    int64_t cma_bytes = host_zone_cma_bytes(scratch_folder, &text);
    check_size(cma_bytes, 0);
    host_read(scratch_folder, &cma_bytes, &text, &now);
    if (now.host.state == READING_OK) {
        check_size(now.host.total_bytes, 0);
        check_size(now.host.available_bytes, 0);
        check_size(now.host.cma_free_bytes, 0);
        check_size(now.host.cma_handover_bytes, 0);
        check_size(now.host.cma_bytes, MAX(now.host.cma_free_bytes, now.host.cma_handover_bytes));
    }
    check_size(now.host.gpu_reclaim_bytes, -1);
    host_read_zfs(scratch_folder, &text, &now);
    check_size(now.host.zfs_arc_bytes, -1);
    check_size(now.host.zfs_arc_max_bytes, -1);

    struct amdgpu gpu = {.identity.pci = GPU_PCI, .apu = true};
    COPY_TEXT(gpu.folder, scratch_folder);
    amdgpu_read(&gpu, scratch_folder, "auto", &text, &now);
    check_size(now.kfd_bank_bytes, -1);
    check_size(now.ttm_limit_bytes, -1);
    buf_free(&text);
}

static void check_page_faults(const char *text)
{
    struct buf stat = {0};
    buf_printf(&stat, "7 (%s) S 1 7 7 0 -1 4194304 500 6000 30 40000 9 8\n", text);
    if (patience_count_faults(text) < 0 || patience_count_faults(buf_text(&stat)) != 500 + 30)
        abort();
    buf_free(&stat);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    if (!*input_path)
        make_tree();
    sandbox_write(input_path, data, size_bytes);
    /* A copy of its exact size, so that a read past it is noticed. */
    char *text = strndup((const char *)data, size_bytes);
    check_hazard(text);
    check_counters();
    check_page_faults(text);
    free(text);
    return 0;
}
