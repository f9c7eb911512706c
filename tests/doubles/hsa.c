/* Stands in for libhsa-runtime64. Its words: hsa-init-fails, no-gpu, old-runtime. */
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>

#include "tests/doubles/rocm_script.h"

enum {
    MEMORY_AVAIL = 0xA015,
    MEMORY_PROPERTIES = 0xA114,
    DEVICE_TYPE_NPU = 3,
};

static const struct agent {
    int type;
    char name[64], product[64];
    uint32_t domain, location;
    uint8_t properties[8];
    uint64_t pool_bytes, available_bytes;
} agents[] = {
    {HSA_DEVICE_TYPE_CPU, "cpu", "cpu", 0, 0, {0}, 125 * GIB, 0},
    {DEVICE_TYPE_NPU, "aie2", "npu", 0, 0xc601, {0}, GIB, 0},
    {HSA_DEVICE_TYPE_GPU, "gfx1100", "Card", 1, 0x0300, {1}, 16 * GIB, 15 * GIB},
    {HSA_DEVICE_TYPE_GPU, "gfx1151", "Radeon\n8060S", 0, 0xc500, {2}, 120 * GIB, 100 * GIB},
};

/* Every agent has these, and only the last is the one to report. */
static const struct {
    hsa_amd_segment_t segment;
    uint32_t flags;
} pools[] = {
    {HSA_AMD_SEGMENT_GROUP, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED},
    {HSA_AMD_SEGMENT_GLOBAL, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED},
    {HSA_AMD_SEGMENT_GLOBAL, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED},
};

static bool started;
static uint64_t taken_bytes; /* grows with each query, as if a neighbour were allocating */

#define GIVE(out, value) (memcpy((out), &(value), sizeof(value)), HSA_STATUS_SUCCESS)

hsa_status_t hsa_init(void)
{
    started = !scripted("hsa-init-fails");
    return started ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_OUT_OF_RESOURCES;
}

hsa_status_t hsa_iterate_agents(hsa_status_t (*callback)(hsa_agent_t agent, void *data), void *data)
{
    hsa_status_t status = started ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_NOT_INITIALIZED;
    for (uint64_t i = 0; i < COUNT_OF(agents) && status == HSA_STATUS_SUCCESS; i++)
        if (agents[i].type != HSA_DEVICE_TYPE_GPU || !scripted("no-gpu"))
            status = callback((hsa_agent_t){i}, data);
    return status;
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void *value)
{
    const struct agent *own = &agents[agent.handle];
    uint64_t available_bytes = own->available_bytes - taken_bytes;
    if ((int)attribute >= MEMORY_AVAIL && scripted("old-runtime"))
        return HSA_STATUS_ERROR_INVALID_ARGUMENT;
    switch ((int)attribute) {
    case HSA_AGENT_INFO_DEVICE:
        return GIVE(value, own->type);
    case HSA_AGENT_INFO_NAME:
        return GIVE(value, own->name);
    case HSA_AMD_AGENT_INFO_PRODUCT_NAME:
        return GIVE(value, own->product);
    case HSA_AMD_AGENT_INFO_DOMAIN:
        return GIVE(value, own->domain);
    case HSA_AMD_AGENT_INFO_BDFID:
        return GIVE(value, own->location);
    case MEMORY_PROPERTIES:
        return GIVE(value, own->properties);
    case MEMORY_AVAIL:
        taken_bytes++;
        return GIVE(value, available_bytes);
    default:
        return HSA_STATUS_ERROR_INVALID_ARGUMENT;
    }
}

hsa_status_t hsa_amd_agent_iterate_memory_pools(
    hsa_agent_t agent, hsa_status_t (*callback)(hsa_amd_memory_pool_t memory_pool, void *data),
    void *data)
{
    hsa_status_t status = HSA_STATUS_SUCCESS;
    for (uint64_t i = 0; i < COUNT_OF(pools) && status == HSA_STATUS_SUCCESS; i++)
        status = callback((hsa_amd_memory_pool_t){agent.handle * COUNT_OF(pools) + i}, data);
    return status;
}

hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t memory_pool,
                                          hsa_amd_memory_pool_info_t attribute, void *value)
{
    size_t index = memory_pool.handle % COUNT_OF(pools);
    size_t size_bytes = index + 1 == COUNT_OF(pools)
                            ? agents[memory_pool.handle / COUNT_OF(pools)].pool_bytes
                            : KIB;
    switch (attribute) {
    case HSA_AMD_MEMORY_POOL_INFO_SEGMENT:
        return GIVE(value, pools[index].segment);
    case HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS:
        return GIVE(value, pools[index].flags);
    case HSA_AMD_MEMORY_POOL_INFO_SIZE:
        return GIVE(value, size_bytes);
    default:
        return HSA_STATUS_ERROR_INVALID_ARGUMENT;
    }
}
