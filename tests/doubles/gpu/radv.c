#include "tests/doubles/gpu/radv.h"

#include <errno.h>
#include <stddef.h>
#include <sys/ioctl.h>

#include "tests/doubles/gpu/interpose.h"
#include "tests/doubles/gpu/pool.h"
#include "tests/doubles/gpu/tree.h"

enum {
    DRM_REQUESTS = 'd',
    GEM_CLOSE = 0x09,
    GEM_CREATE = 0x40,
    SUBMIT = 0x44,
    HANDLES_MAX = 1 << 16,
    GPU_BUS = 0xc5,
};

static int64_t sizes_bytes[HANDLES_MAX];

bool radv_has_shim(void)
{
    /* Asked once, because a failed lookup replaces the program's dlerror. */
    static _Atomic int found = -1;
    if (found < 0)
        found = dlsym(RTLD_NEXT, "drm_shim_driver_init") != NULL;
    return found;
}

static int refuse(int error)
{
    errno = error;
    return -1;
}

/* The size goes in, and the handle comes out, at the start of the argument. */
int radv_ioctl(int fd, unsigned long request, void *argument)
{
    unsigned long number = _IOC_TYPE(request) == DRM_REQUESTS ? _IOC_NR(request) : 0;
    int64_t size_bytes = number == GEM_CREATE ? *(int64_t *)argument : 0;
    if ((number == GEM_CREATE || number == SUBMIT) && !pool_take(size_bytes))
        return refuse(ENOMEM);
    if (number == SUBMIT && tree_number("double/gpu_was_reset", ""))
        return refuse(ECANCELED);
    int result = NEXT(ioctl)(fd, request, argument);
    if (number == GEM_CREATE || number == GEM_CLOSE) {
        int64_t *kept_bytes = &sizes_bytes[*(uint32_t *)argument % HANDLES_MAX];
        if (number == GEM_CLOSE && *kept_bytes)
            pool_give_back(*kept_bytes);
        *kept_bytes = size_bytes;
    }
    return result;
}

/* The start of libdrm's drmDevice. */
struct drm_device {
    char **nodes;
    int node_mask, bus_type;
    struct {
        uint16_t domain;
        uint8_t bus, device, function;
    } * address;
};

/* The shim's GPU takes the address that the tree has counters for. */
REPLACE(int, drmGetDevices2, (uint32_t flags, struct drm_device **out, int capacity))
{
    int count =
        NEXT_IN("libdrm.so.2", replace_drmGetDevices2, "drmGetDevices2")(flags, out, capacity);
    if (count > 0 && out && radv_has_shim())
        out[0]->address->bus = GPU_BUS;
    return count;
}

REPLACE(int, drmGetDevice2, (int fd, uint32_t flags, struct drm_device **out))
{
    int result = NEXT_IN("libdrm.so.2", replace_drmGetDevice2, "drmGetDevice2")(fd, flags, out);
    if (result == 0 && radv_has_shim())
        (*out)->address->bus = GPU_BUS;
    return result;
}
