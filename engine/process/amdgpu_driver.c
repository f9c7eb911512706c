/* The kernels and firmware on which ROCm is known to crash a Strix Halo. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/pci.h"
#include "engine/interface/device.h"

enum {
    GFX1151 = 110501,
    BROKEN_MES_VERSION = 0x83,
    FILE_MAX_BYTES = 65536,
    NODES_MAX = 128,
};

/* `properties` starts with a line feed. -1 if it has no such line. */
static long property(const struct buf *properties, const char *name)
{
    char lead[64];
    (void)snprintf(lead, sizeof lead, "\n%s ", name);
    const char *line = strstr(buf_text(properties), lead);
    return line ? strtol(line + strlen(lead), NULL, 10) : -1;
}

static long mes_version(const char *root, const char *pci)
{
    char path[PATH_MAX];
    struct buf text = {0};
    (void)snprintf(path, sizeof path, "%s/sys/bus/pci/devices/%s/fw_version/mes_fw_version", root,
                   pci);
    long version = file_read(path, FILE_MAX_BYTES, &text) ? -1 : strtol(buf_text(&text), NULL, 16);
    buf_free(&text);
    return version;
}

static const struct hip_hazard *judge_node(const struct buf *properties, const char *root,
                                           const char *pci)
{
    static const struct hip_hazard old_kernel = {
        "this kernel's KFD does not give cwsr_size, without which ROCm crashes on gfx1151",
        "run Linux 6.18.4 or later"};
    static const struct hip_hazard broken_firmware = {
        "the GPU's MES firmware is version 0x83, with which ROCm hangs and faults on gfx1151",
        "update linux-firmware, remove any amdgpu-dkms-firmware package, and reboot"};
    struct pci_text address = pci_format((uint32_t)MAX(0, property(properties, "domain")),
                                         (uint32_t)property(properties, "location_id"));
    if (property(properties, "gfx_target_version") != GFX1151 ||
        (*pci && strcasecmp(pci, address.text) != 0))
        return NULL;
    /* Neither version number tells: vendors backport the fix, and 6.18.4 has it under KFD ABI 1.18,
     * though ROCm's own warning asks for 1.20. */
    if (property(properties, "cwsr_size") < 0)
        return &old_kernel;
    return mes_version(root, address.text) == BROKEN_MES_VERSION ? &broken_firmware : NULL;
}

const struct hip_hazard *engine_hip_hazard(const char *root, const char *pci)
{
    const struct hip_hazard *hazard = NULL;
    for (int node = 0; node < NODES_MAX && !hazard; node++) {
        char path[PATH_MAX];
        struct buf properties = {0};
        (void)snprintf(path, sizeof path, "%s/sys/class/kfd/kfd/topology/nodes/%d/properties", root,
                       node);
        buf_putc(&properties, '\n');
        if (file_read(path, FILE_MAX_BYTES, &properties) == 0)
            hazard = judge_node(&properties, root, pci);
        buf_free(&properties);
    }
    return hazard;
}
