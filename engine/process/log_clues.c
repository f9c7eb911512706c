#include "engine/process/log_clues.h"

#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "base/units.h"
#include "engine/interface/device.h"

static const char *const driver_refusals[] = {
    LOG_CLUE_DRIVER_REFUSED,
    "Not enough memory for command submission", /* RADV, which then loses the device */
    "radv/amdgpu: Failed to allocate a buffer",
    "scratch.main_queue_base",       /* an assertion of HSA 7.2 */
    "Reserve scratch memory failed", /* HSA 6.4 */
};

static const char *const device_refusals[] = {
    LOG_CLUE_POOL_FULL,
    "cudaMalloc failed: out of memory", /* HIP says "cuda" too */
    "ROCm error: out of memory",
    "CUDA error: out of memory",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "HIPBLAS_STATUS_ALLOC_FAILED",
    "the resource allocation failed",
    "Device memory allocation of size",
    "ErrorOutOfDeviceMemory",
    "HSA_STATUS_ERROR_OUT_OF_RESOURCES",
    "to allocate ROCm0",
    "to allocate CUDA0",
    "to allocate Vulkan0",
    "HIP out of memory", /* PyTorch */
    "CUDA out of memory",
    "less than desired GPU memory utilization", /* vLLM */
};

static const char *const other_refusals[] = {
    "insufficient memory", "out of memory", "ErrorOutOfHostMemory",
    "bad_alloc",           "MemoryError", /* Python */
    "mem_buffer != NULL",
};

/* From libllama these mean memory. Another program may mean a port, a lock or a noexec mount. */
static const char *const vague_refusals[] = {
    "failed to allocate",
    "unable to allocate",
    "cannot allocate",
    "failed to map segment",            /* the dynamic loader */
    "cannot map zero-fill pages",       /* likewise */
    "Resource temporarily unavailable", /* no room for a thread's stack */
    "GGML_ASSERT(rc == 0)",             /* likewise, in ggml's own thread pool */
};

static const char *const missing_code[] = {
    "invalid device function",    "no kernel image",           "NoBinaryForGpu",
    "No compatible code objects", "no device code compatible",
};

static bool mentions(const char *line, const char *const *phrases, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (strcasestr(line, phrases[i]))
            return true;
    }
    return false;
}

static bool is_plain_refusal(const char *line)
{
    return mentions(line, driver_refusals, COUNT_OF(driver_refusals)) ||
           mentions(line, device_refusals, COUNT_OF(device_refusals)) ||
           mentions(line, other_refusals, COUNT_OF(other_refusals));
}

bool log_clues_say_no_room(const char *line)
{
    /* ggml goes on with ordinary memory. */
    if (strstr(line, "pinned memory"))
        return false;
    return is_plain_refusal(line) || mentions(line, vague_refusals, COUNT_OF(vague_refusals));
}

bool log_clues_name_memory(const char *line)
{
    static const char *const subjects[] = {"memory", "buffer", "bytes", "MiB", "GiB", " MB", " GB"};
    /* After a warning, as of huge or locked pages, a program goes on. */
    return log_clues_say_no_room(line) && !strcasestr(line, "warning") &&
           (is_plain_refusal(line) ||
            (strcasestr(line, "allocate") && mentions(line, subjects, COUNT_OF(subjects))));
}

/* "of size 1024" is in bytes; ggml's "MB" is 2^20 like its "MiB". */
static int64_t size_named(const char *line)
{
    static const char *const leads[] = {"of size ", "allocating ", "allocate "};
    for (size_t i = 0; i < COUNT_OF(leads); i++) {
        const char *lead = strstr(line, leads[i]);
        if (!lead)
            continue;
        char *unit = NULL;
        double size_bytes = strtod(lead + strlen(leads[i]), &unit);
        if (strncmp(unit, " M", 2) == 0)
            size_bytes *= (double)MIB;
        else if (strncmp(unit, " G", 2) == 0)
            size_bytes *= (double)GIB;
        if (size_bytes >= 1 && size_bytes <= (double)SIZE_MAX_BYTES)
            return (int64_t)size_bytes;
    }
    return 0;
}

static void add_cause(struct log_clues *clues, const char *line)
{
    size_t used_bytes = strlen(clues->cause);
    size_t room_bytes = sizeof clues->cause - used_bytes;
    if (!used_bytes || strlen(line) + sizeof "; " <= room_bytes)
        (void)snprintf(clues->cause + used_bytes, room_bytes, "%s%s", used_bytes ? "; " : "", line);
}

void log_clues_note(struct log_clues *clues, const char *line, bool is_error)
{
    COPY_TEXT(clues->last, line);
    if (strstr(line, "Memory access fault by GPU"))
        clues->gpu_fault = true;
    clues->context_lost |= strstr(line, "context is lost") != NULL;
    clues->device_lost |= strstr(line, "ErrorDeviceLost") != NULL;
    clues->no_code |= mentions(line, missing_code, COUNT_OF(missing_code));
    clues->no_blas_code |= strstr(line, "rocBLAS error: Cannot read") != NULL;
    if (is_error)
        add_cause(clues, line);
    if (!log_clues_say_no_room(line))
        return;
    if (!clues->no_room)
        COPY_TEXT(clues->refusal, line);
    clues->no_room = true;
    clues->driver_refused |= mentions(line, driver_refusals, COUNT_OF(driver_refusals));
    clues->on_device |=
        clues->driver_refused || mentions(line, device_refusals, COUNT_OF(device_refusals));
    if (!clues->refused_bytes)
        clues->refused_bytes = size_named(line);
}

bool log_clues_blame_memory(const struct log_clues *clues)
{
    /* A GPU that faulted or was reset has failed in its own way, however full it was. */
    bool gpu_failed = clues->gpu_fault || (clues->context_lost && !clues->driver_refused);
    return clues->no_room && !gpu_failed;
}

void log_clues_describe_exit(int wait_status, struct fault *out)
{
    if (!WIFSIGNALED(wait_status)) {
        fault_set(out, FAULT_ENGINE, "the engine exited with status %d", WEXITSTATUS(wait_status));
        return;
    }
    const char *name = sigabbrev_np(WTERMSIG(wait_status));
    fault_set(out, FAULT_ENGINE, "the engine died of SIG%s", name ? name : "RT");
}

/* libllama reports whatever goes wrong in a load as a failure of the file or of its context. */
static void correct_kind(const struct log_clues *clues, struct fault *fault)
{
    bool blames_input = fault->kind == FAULT_BAD_FILE || fault->kind == FAULT_INVALID;
    if (blames_input && (clues->driver_refused || clues->device_lost || clues->context_lost))
        fault_set(fault, FAULT_ENGINE, "the GPU failed during the load");
    if (fault->kind == FAULT_ENGINE && log_clues_blame_memory(clues))
        fault->kind = FAULT_NO_ROOM;
}

void log_clues_explain(const struct log_clues *clues, struct engine_failure *failure)
{
    struct fault *fault = &failure->fault;
    struct log_clues all = *clues;
    if (fault->kind == FAULT_NO_ROOM)
        log_clues_note(&all, fault->message, false);
    else
        correct_kind(&all, fault);

    const char *detail = all.cause;
    if (fault->kind == FAULT_NO_ROOM) {
        failure->refused_bytes = all.refused_bytes;
        failure->on_device = all.on_device;
        detail = clues->refusal;
    } else if (fault->kind == FAULT_ENGINE && !*detail) {
        detail = all.last;
    }
    const char *advice = all.context_lost && fault->kind != FAULT_NO_ROOM
                             ? ". The kernel reset the GPU, as it does when a job takes too "
                               "long: " ENGINE_JOB_TIMEOUT_FIX
                             : "";
    if (*detail || *advice) {
        struct fault told = *fault;
        fault_set(fault, told.kind, "%s%s%s%s", told.message, *detail ? ": " : "", detail, advice);
        COPY_TEXT(fault->param, told.param);
    }
}
