#include "base/pci.h"

#include <stdio.h>

struct pci_text pci_format(uint32_t domain, uint32_t location)
{
    struct pci_text out;
    (void)snprintf(out.text, sizeof out.text, "%04x:%02x:%02x.%x", domain, location / 256 % 256,
                   location / 8 % 32, location % 8);
    return out;
}
