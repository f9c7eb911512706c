#include <errno.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <string.h>
#include <unistd.h>

#include "base/pci.h"
#include "base/text.h"
#include "engine/worker/rocm/hip.h"

enum {
    /* ROCm 5.2's headers lack these two. A runtime that does not know one returns an error. */
    AGENT_INFO_MEMORY_AVAIL = 0xA015,
    AGENT_INFO_MEMORY_PROPERTIES = 0xA114,
    MEMORY_PROPERTY_APU_MASK = 1 << 1, /* the header's constant is a bit index */
    AGENT_TEXT_BYTES = 64,
};

static struct {
    LIBRARY_FUNCTION(hsa_init);
    LIBRARY_FUNCTION(hsa_iterate_agents);
    LIBRARY_FUNCTION(hsa_agent_get_info);
    LIBRARY_FUNCTION(hsa_amd_agent_iterate_memory_pools);
    LIBRARY_FUNCTION(hsa_amd_memory_pool_get_info);
} hsa;

/* Once started, the runtime stays up until the process exits, and its handles stay valid. */
static struct {
    bool started;
    size_t count;
    hsa_agent_t handles[ROCM_GPUS_MAX];
    char pci[ROCM_GPUS_MAX][PCI_ADDRESS_BYTES];
} gpus;

static bool agent_info(hsa_agent_t agent, int attribute, void *out)
{
    return hsa.hsa_agent_get_info(agent, (hsa_agent_info_t)attribute, out) == HSA_STATUS_SUCCESS;
}

static hsa_status_t note_gpu(hsa_agent_t agent, void *unused)
{
    (void)unused;
    hsa_device_type_t type = HSA_DEVICE_TYPE_CPU;
    if (gpus.count == ROCM_GPUS_MAX || !agent_info(agent, HSA_AGENT_INFO_DEVICE, &type) ||
        type != HSA_DEVICE_TYPE_GPU)
        return HSA_STATUS_SUCCESS;
    uint32_t domain = 0;
    uint32_t location = 0;
    (void)agent_info(agent, HSA_AMD_AGENT_INFO_DOMAIN, &domain);
    if (agent_info(agent, HSA_AMD_AGENT_INFO_BDFID, &location))
        COPY_TEXT(gpus.pci[gpus.count], pci_format(domain, location).text);
    gpus.handles[gpus.count++] = agent;
    return HSA_STATUS_SUCCESS;
}

/* hsa_init answers "out of resources" to any failure, so its own words would mislead. */
static void explain_failed_start(hsa_status_t status, char out_reason[ROCM_REASON_BYTES])
{
    bool usable = access("/dev/kfd", R_OK | W_OK) == 0;
    const char *cause = usable ? "" : strerror(errno);
    (void)snprintf(out_reason, ROCM_REASON_BYTES, "HSA cannot start (status %#x)%s%s",
                   (unsigned)status, usable ? "" : ": /dev/kfd: ", cause);
}

static bool start(char out_reason[ROCM_REASON_BYTES])
{
    if (gpus.started)
        return true;
    static const char *const sonames[] = {"libhsa-runtime64.so.1", "libhsa-runtime64.so", NULL};
    const struct library_symbol symbols[] = {
        LIBRARY_SYMBOL(&hsa, hsa_init),
        LIBRARY_SYMBOL(&hsa, hsa_iterate_agents),
        LIBRARY_SYMBOL(&hsa, hsa_agent_get_info),
        LIBRARY_SYMBOL(&hsa, hsa_amd_agent_iterate_memory_pools),
        LIBRARY_SYMBOL(&hsa, hsa_amd_memory_pool_get_info),
    };
    if (!library_load(sonames, symbols, COUNT_OF(symbols), out_reason))
        return false;
    hsa_status_t status = hsa.hsa_init();
    if (status != HSA_STATUS_SUCCESS) {
        explain_failed_start(status, out_reason);
        return false;
    }
    gpus.started = true;
    (void)hsa.hsa_iterate_agents(note_gpu, NULL);
    return true;
}

static int64_t available_bytes(hsa_agent_t agent)
{
    uint64_t bytes = 0;
    return agent_info(agent, AGENT_INFO_MEMORY_AVAIL, &bytes) ? library_bytes(bytes) : -1;
}

static bool pool_info(hsa_amd_memory_pool_t pool, hsa_amd_memory_pool_info_t attribute, void *out)
{
    return hsa.hsa_amd_memory_pool_get_info(pool, attribute, out) == HSA_STATUS_SUCCESS;
}

/* An agent's pools are views of the same memory: take one, never their sum. */
static hsa_status_t find_coarse_pool(hsa_amd_memory_pool_t pool, void *out_bytes)
{
    hsa_amd_segment_t segment = HSA_AMD_SEGMENT_GROUP;
    uint32_t flags = 0;
    size_t size_bytes = 0;
    if (!pool_info(pool, HSA_AMD_MEMORY_POOL_INFO_SEGMENT, &segment) ||
        segment != HSA_AMD_SEGMENT_GLOBAL ||
        !pool_info(pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, &flags) ||
        !(flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED) ||
        !pool_info(pool, HSA_AMD_MEMORY_POOL_INFO_SIZE, &size_bytes))
        return HSA_STATUS_SUCCESS;
    *(int64_t *)out_bytes = library_bytes(size_bytes);
    return HSA_STATUS_INFO_BREAK;
}

static void read_text(hsa_agent_t agent, int attribute, char *out, size_t out_bytes)
{
    char text[AGENT_TEXT_BYTES + 1] = "";
    (void)agent_info(agent, attribute, text);
    (void)snprintf(out, out_bytes, "%.*s", (int)out_bytes - 1, text);
    text_flatten(out);
}

static void describe_agent(size_t index, struct rocm_agent *out)
{
    hsa_agent_t agent = gpus.handles[index];
    uint8_t properties[8] = {0};
    COPY_TEXT(out->pci, gpus.pci[index]);
    read_text(agent, HSA_AMD_AGENT_INFO_PRODUCT_NAME, out->name, sizeof out->name);
    read_text(agent, HSA_AGENT_INFO_NAME, out->architecture, sizeof out->architecture);
    out->apu = agent_info(agent, AGENT_INFO_MEMORY_PROPERTIES, properties) &&
               (properties[0] & MEMORY_PROPERTY_APU_MASK);
    out->pool_bytes = -1;
    (void)hsa.hsa_amd_agent_iterate_memory_pools(agent, find_coarse_pool, &out->pool_bytes);
    out->available_bytes = available_bytes(agent);
}

void rocm_list_agents(struct rocm_agents *out)
{
    memset(out, 0, sizeof *out);
    /* HIP goes first, to bring in its own HSA rather than meet another version's later. */
    char hip_reason[ROCM_REASON_BYTES];
    (void)hip_load(hip_reason);
    if (!start(out->reason))
        return;
    out->count = gpus.count;
    for (size_t i = 0; i < gpus.count; i++)
        describe_agent(i, &out->items[i]);
    if (!gpus.count)
        COPY_TEXT(out->reason, "HSA lists no GPU agent");
}

const struct rocm_agent *rocm_find_agent(const struct rocm_agents *agents, const char *pci)
{
    for (size_t i = 0; i < agents->count; i++)
        if (pci[0] && strcasecmp(agents->items[i].pci, pci) == 0)
            return &agents->items[i];
    return NULL;
}

int64_t rocm_available_bytes(const char *pci)
{
    char reason[ROCM_REASON_BYTES];
    if (!pci[0] || !start(reason))
        return -1;
    for (size_t i = 0; i < gpus.count; i++)
        if (strcasecmp(gpus.pci[i], pci) == 0)
            return available_bytes(gpus.handles[i]);
    return -1;
}
