#include "engine/process/pci.h"

#include <dirent.h>
#include <limits.h>
#include <stdlib.h>

#include "base/file.h"

enum {
    CLASS_DISPLAY = 0x03,
    VENDOR_AMD = 0x1002,
    DEVICE_STRIX_HALO = 0x1586,
};

static const struct {
    long id;
    const char *name, *remedy, *runtime_remedy;
} vendors[] = {
    {VENDOR_AMD, "AMD",
     "Give this user access to /dev/kfd and /dev/dri (the render group), and install Mesa's Vulkan "
     "driver or a llama.cpp built with HIP; `roomctl doctor` checks each",
     "Get a HIP backend for it, as `make hip` does for a gfx1151, or install Mesa's Vulkan driver"},
    {0x10de, "NVIDIA", "Install its driver and ggml's CUDA or Vulkan backend",
     "Install a CUDA or Vulkan backend that supports it"},
    {0x8086, "Intel",
     "Give this user access to /dev/dri (the render group), and install Mesa's Vulkan driver",
     "Update Mesa's Vulkan driver"},
};

/* ATI's Rage XL, Rage 128, Radeon 7000 and ES1000: the consoles of servers and emulators. */
static const long amd_consoles[] = {0x4752, 0x5046, 0x5159, 0x515e};

static long read_id(const char *folder, const char *address, const char *name)
{
    char path[PATH_MAX];
    struct buf text = {0};
    (void)snprintf(path, sizeof path, "%s/%s/%s", folder, address, name);
    long id = file_read(path, 64, &text) ? 0 : strtol(buf_text(&text), NULL, 16);
    buf_free(&text);
    return id;
}

bool pci_read_gpu(const char *folder, const char *address, struct pci_gpu *out)
{
    if (read_id(folder, address, "class") >> 16 != CLASS_DISPLAY)
        return false;
    long vendor = read_id(folder, address, "vendor");
    long amd_device = vendor == VENDOR_AMD ? read_id(folder, address, "device") : 0;
    for (size_t i = 0; i < COUNT_OF(amd_consoles); i++) {
        if (amd_device == amd_consoles[i])
            return false;
    }
    for (size_t i = 0; i < COUNT_OF(vendors); i++) {
        if (vendor != vendors[i].id)
            continue;
        *out = (struct pci_gpu){.vendor = vendors[i].name,
                                .remedy = vendors[i].remedy,
                                .runtime_remedy = vendors[i].runtime_remedy,
                                .strix_halo = amd_device == DEVICE_STRIX_HALO};
        COPY_TEXT(out->address, address);
        return true;
    }
    return false;
}

bool pci_find_gpu(const char *folder, struct pci_gpu *out)
{
    DIR *devices = opendir(folder);
    if (!devices)
        return false;
    bool found = false;
    for (const struct dirent *entry; (entry = readdir(devices));) {
        struct pci_gpu gpu;
        if (pci_read_gpu(folder, entry->d_name, &gpu) && (!found || gpu.strix_halo)) {
            *out = gpu;
            found = true;
        }
    }
    closedir(devices);
    return found;
}
