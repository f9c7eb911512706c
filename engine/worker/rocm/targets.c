#include "engine/worker/rocm/targets.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "engine/worker/rocm/library.h"

enum {
    TARGETS_MAX = 128,
    TARGET_NAME_BYTES = 32
};

static void add_target(cJSON *targets, const char *name)
{
    const cJSON *known = NULL;
    cJSON_ArrayForEach (known, targets)
        if (strcmp(known->valuestring, name) == 0)
            return;
    if (cJSON_GetArraySize(targets) < TARGETS_MAX)
        json_attach(targets, NULL, cJSON_CreateString(name));
}

/* Each code object is labelled like "hipv4-amdgcn-amd-amdhsa--gfx1151". A compressed bundle hides
 * its labels, so an empty list means unknown. */
static void scan_targets(const char *data, size_t size_bytes, cJSON *targets)
{
    static const char label[] = "amdgcn-amd-amdhsa--";
    const char *end = data + size_bytes;
    while ((data = memmem(data, (size_t)(end - data), label, strlen(label)))) {
        data += strlen(label);
        char name[TARGET_NAME_BYTES] = "";
        memcpy(name, data, MIN((size_t)(end - data), sizeof name - 1));
        name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-")] = '\0';
        if (text_starts_with(name, "gfx"))
            add_target(targets, name);
    }
}

void targets_list(const char *path, cJSON *targets)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    struct stat status = {0};
    (void)fstat(fd, &status);
    void *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    if (data == MAP_FAILED)
        return;
    scan_targets(data, (size_t)status.st_size, targets);
    munmap(data, (size_t)status.st_size);
}

bool targets_leave_out(const char *architecture)
{
    const char *path = library_loaded_path(HIP_BACKEND_FILE);
    cJSON *targets = cJSON_CreateArray();
    if (path)
        targets_list(path, targets);
    bool left_out = cJSON_GetArraySize(targets) > 0;
    const cJSON *target = NULL;
    /* A generic target covers a whole family. */
    cJSON_ArrayForEach (target, targets)
        left_out &=
            strcmp(target->valuestring, architecture) && !strstr(target->valuestring, "generic");
    cJSON_Delete(targets);
    return left_out;
}
