#include "tests/doubles/gpu/kfd.h"

#include <errno.h>
#include <linux/kfd_ioctl.h>

#include "tests/doubles/gpu/buffers.h"
#include "tests/doubles/gpu/events.h"
#include "tests/doubles/gpu/interpose.h"
#include "tests/doubles/gpu/pool.h"
#include "tests/doubles/gpu/queues.h"
#include "tests/doubles/gpu/tree.h"

/* Requests are told apart by number alone, since their sizes have grown between kernels. */
#define NUMBER(name) _IOC_NR(AMDKFD_IOC_##name)

enum {
    RUNTIME_ENABLE = 0x25, /* newer than Debian 12's headers */
    AVAILABLE_GRAIN_BYTES = 2 << 20,
};

static int tell_version(struct kfd_ioctl_get_version_args *out)
{
    out->major_version = 1;
    out->minor_version = (uint32_t)tree_number("double/kfd_minor", "");
    return 0;
}

static int tell_apertures(struct kfd_ioctl_get_process_apertures_new_args *request)
{
    struct kfd_process_device_apertures *out = memory_at(request->kfd_process_device_apertures_ptr);
    request->num_of_nodes = 1;
    if (out)
        *out = (struct kfd_process_device_apertures){
            .lds_base = 1ULL << 48,
            .lds_limit = (1ULL << 48) + UINT32_MAX,
            .scratch_base = 2ULL << 48,
            .scratch_limit = (2ULL << 48) + UINT32_MAX,
            .gpuvm_base = 0x10000,
            .gpuvm_limit = (1ULL << 47) - 1,
            .gpu_id = (uint32_t)tree_number(GPU_NODE "/gpu_id", ""),
        };
    return 0;
}

static int tell_clocks(struct kfd_ioctl_get_clock_counters_args *out)
{
    out->gpu_clock_counter = queues_now_ticks();
    out->cpu_clock_counter = out->system_clock_counter = out->gpu_clock_counter * GPU_TICK_NS;
    out->system_clock_freq = 1000000000;
    return 0;
}

static int tell_available(struct kfd_ioctl_get_available_memory_args *out)
{
    out->available = (uint64_t)(pool_free_bytes() / AVAILABLE_GRAIN_BYTES * AVAILABLE_GRAIN_BYTES);
    return 0;
}

/* In GTT mode, what is asked for as VRAM comes from GTT too. */
static int allocate(struct kfd_ioctl_alloc_memory_of_gpu_args *request)
{
    bool pooled = request->flags & (KFD_IOC_ALLOC_MEM_FLAGS_VRAM | KFD_IOC_ALLOC_MEM_FLAGS_GTT);
    request->handle = buffers_add(request->va_addr, request->size, pooled);
    request->mmap_offset = 4096;
    return request->handle ? 0 : ENOMEM;
}

/* Unmapping has the same fields. */
static int map_everywhere(struct kfd_ioctl_map_memory_to_gpu_args *request)
{
    request->n_success = request->n_devices;
    return 0;
}

static int create_event(struct kfd_ioctl_create_event_args *out)
{
    out->event_id = out->event_slot_index = out->event_trigger_data = events_create();
    return out->event_id ? 0 : ENOSPC;
}

/* A gfx1151 cannot retry a page fault. */
static int set_xnack(struct kfd_ioctl_set_xnack_mode_args *request)
{
    if (request->xnack_enabled > 0)
        return EPERM;
    request->xnack_enabled = 0;
    return 0;
}

static int tell_no_tiles(struct kfd_ioctl_get_tile_config_args *out)
{
    out->num_tile_configs = out->num_macro_tile_configs = 0;
    return 0;
}

int kfd_answer(unsigned long request, void *argument)
{
    /* The first field of the requests that name one thing. */
    const uint32_t *id = argument;
    const uint64_t *handle = argument;
    switch (_IOC_NR(request)) {
    case NUMBER(GET_VERSION):
        return tell_version(argument);
    case NUMBER(GET_PROCESS_APERTURES_NEW):
        return tell_apertures(argument);
    case NUMBER(GET_CLOCK_COUNTERS):
        return tell_clocks(argument);
    case NUMBER(GET_TILE_CONFIG):
        return tell_no_tiles(argument);
    case NUMBER(SET_XNACK_MODE):
        return set_xnack(argument);
    case NUMBER(AVAILABLE_MEMORY):
        return tell_available(argument);
    case NUMBER(ALLOC_MEMORY_OF_GPU):
        return allocate(argument);
    case NUMBER(FREE_MEMORY_OF_GPU):
        buffers_remove(*handle);
        return 0;
    case NUMBER(MAP_MEMORY_TO_GPU):
    case NUMBER(UNMAP_MEMORY_FROM_GPU):
        return map_everywhere(argument);
    case NUMBER(CREATE_EVENT):
        return create_event(argument);
    case NUMBER(DESTROY_EVENT):
        events_destroy(*id);
        return 0;
    case NUMBER(SET_EVENT):
        events_set(*id);
        return 0;
    case NUMBER(RESET_EVENT):
        events_reset(*id);
        return 0;
    case NUMBER(WAIT_EVENTS):
        events_wait(argument);
        return 0;
    case NUMBER(CREATE_QUEUE):
        return queues_create(argument);
    case NUMBER(DESTROY_QUEUE):
        return queues_destroy(*id);
    case NUMBER(ACQUIRE_VM):
    case NUMBER(SET_CU_MASK):
    case NUMBER(SET_MEMORY_POLICY):
    case NUMBER(SET_SCRATCH_BACKING_VA):
    case NUMBER(SET_TRAP_HANDLER):
    case NUMBER(SVM):
    case NUMBER(UPDATE_QUEUE):
    case RUNTIME_ENABLE:
        return 0;
    default:
        return EINVAL;
    }
}
