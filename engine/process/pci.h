/* The GPUs on the PCI bus, whether or not any runtime can use them. */
#ifndef ENGINE_PROCESS_PCI_H
#define ENGINE_PROCESS_PCI_H

#include "base/fault.h"
#include "engine/protocol/device.h"

#define PCI_DEVICES_FOLDER "/sys/bus/pci/devices"

struct pci_gpu {
    char address[PCI_ADDRESS_BYTES];
    const char *vendor;
    const char *remedy;         /* what usually lets a backend find it */
    const char *runtime_remedy; /* for when a backend finds it, but cannot compute on it */
    bool strix_halo;
};

/* False unless `address` is a GPU that can compute: a BMC's or a virtual display adapter is not. */
bool pci_read_gpu(const char *folder, const char *address, struct pci_gpu *out);
/* The Strix Halo if there is one, else the first GPU. */
bool pci_find_gpu(const char *folder, struct pci_gpu *out);

#endif
