/* PCI addresses, as sysfs spells them. */
#ifndef BASE_PCI_H
#define BASE_PCI_H

#include <stdint.h>

struct pci_text {
    char text[24];
};

/* "0000:c5:00.0", from a location of bus x 256 + device x 8 + function. */
struct pci_text pci_format(uint32_t domain, uint32_t location);

#endif
