/* The system calls on the device files, and the few libdrm calls that HSA makes. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/doubles/gpu/buffers.h"
#include "tests/doubles/gpu/interpose.h"
#include "tests/doubles/gpu/kfd.h"
#include "tests/doubles/gpu/paths.h"
#include "tests/doubles/gpu/radv.h"
#include "tests/doubles/gpu/tree.h"

REPLACE(int, ioctl, (int fd, unsigned long request, ...))
{
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    enum device_file device = paths_device_behind(fd);
    if (device == DEVICE_FILE_NONE)
        return radv_has_shim() ? radv_ioctl(fd, request, argument)
                               : NEXT(ioctl)(fd, request, argument);
    int error = device == DEVICE_FILE_KFD ? kfd_answer(request, argument) : 0;
    if (error)
        errno = error;
    return error ? -1 : 0;
}

REPLACE(void *, mmap, (void *address, size_t size_bytes, int access, int flags, int fd, off_t at))
{
    if (paths_device_behind(fd) != DEVICE_FILE_NONE)
        return buffers_map(address, size_bytes, flags);
    return NEXT(mmap)(address, size_bytes, access, flags, fd, at);
}

REPLACE(void *, mmap64, (void *address, size_t size_bytes, int access, int flags, int fd, off_t at))
{
    return replace_mmap(address, size_bytes, access, flags, fd, at);
}

/* ---- libdrm. The handle of HSA's device is a descriptor; RADV gets the library's own. ---- */

#define AMDGPU(name) NEXT_IN("libdrm_amdgpu.so.1", replace_##name, #name)

static bool is_descriptor(intptr_t device)
{
    return device <= INT_MAX;
}

REPLACE(int, drmOpenRender, (int minor))
{
    char path[32];
    snprintf(path, sizeof path, "dev/dri/renderD%d", minor);
    return tree_open(path, O_RDWR);
}

REPLACE(int, amdgpu_device_initialize, (int fd, uint32_t *major, uint32_t *minor, intptr_t *out))
{
    if (paths_device_behind(fd) == DEVICE_FILE_NONE)
        return AMDGPU(amdgpu_device_initialize)(fd, major, minor, out);
    *major = 3;
    *minor = 64;
    *out = fcntl(fd, F_DUPFD_CLOEXEC, 3);
    return *out < 0 ? -errno : 0;
}

REPLACE(int, amdgpu_device_get_fd, (intptr_t device))
{
    return is_descriptor(device) ? (int)device : AMDGPU(amdgpu_device_get_fd)(device);
}

REPLACE(int, amdgpu_device_deinitialize, (intptr_t device))
{
    return is_descriptor(device) ? close((int)device) : AMDGPU(amdgpu_device_deinitialize)(device);
}

REPLACE(const char *, amdgpu_get_marketing_name, (intptr_t device))
{
    (void)device;
    return "AMD Radeon 8060S Graphics";
}

/* libdrm's struct amdgpu_gpu_info. */
struct gpu_info {
    uint32_t asic_id, chip_revision, chip_external_revision, family_id;
    uint64_t flags, clocks[2];
    uint32_t shader_counts[8], counter_khz;
    uint32_t rest[85];
};

REPLACE(int, amdgpu_query_gpu_info, (intptr_t device, struct gpu_info *out))
{
    (void)device;
    *out = (struct gpu_info){
        .asic_id = 0x1586, .family_id = 150, .flags = 1 /* an APU */, .counter_khz = 100000};
    return 0;
}
