/* Prints the devices that HSA and HIP see, for people. */
#include "base/units.h"
#include "engine/worker/rocm/rocm.h"

void rocm_print_report(FILE *out)
{
    struct rocm_agents agents;
    rocm_list_agents(&agents);
    if (!agents.count)
        fprintf(out, "hsa: %s\n", agents.reason);
    for (size_t i = 0; i < agents.count; i++) {
        const struct rocm_agent *agent = &agents.items[i];
        fprintf(out, "hsa: %s %s%s (%s), pool %s, available %s\n", agent->pci, agent->architecture,
                agent->apu ? " APU" : "", agent->name, size_format_known(agent->pool_bytes).text,
                size_format_known(agent->available_bytes).text);
    }

    struct rocm_devices devices;
    rocm_list_devices(&devices);
    if (devices.runtime_version)
        fprintf(out, "hip: runtime %d.%d\n", ROCM_MAJOR(devices.runtime_version),
                ROCM_MINOR(devices.runtime_version));
    if (!devices.count)
        fprintf(out, "hip: %s\n", devices.reason);
    for (size_t i = 0; i < devices.count; i++) {
        const struct rocm_device *device = &devices.items[i];
        fprintf(out, "hip: %s device %d (%s), total %s, free %s\n", device->pci, device->ordinal,
                device->name, size_format_known(device->total_bytes).text,
                size_format_known(device->free_bytes).text);
    }
}
