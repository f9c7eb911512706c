#include "engine/worker/llama/adapters.h"

#include <sys/stat.h>

#include "engine/worker/llama/guard.h"
#include "engine/worker/llama/log.h"

enum {
    /* An adapter's product has the size of the one that it is added to, and the model's own
     * buffer already holds two of the largest. */
    SHARE_OF_COMPUTE = 2,
    /* Each tensor passes through host memory, and none is more than this part of a real file. */
    STAGED_SHARE_OF_FILE = 2,
};

void adapters_plan(const struct load *load, struct engine_plan_step *step)
{
    const struct engine_files *files = &load->options->files;
    if (!engine_file_path(files, ENGINE_FILE_ADAPTER))
        return;
    int64_t largest_bytes = 0;
    for (size_t i = 0; i < files->count; i++) {
        struct stat status;
        if (files->items[i].role != ENGINE_FILE_ADAPTER || stat(files->items[i].path, &status) < 0)
            continue;
        *(load->gpu ? &step->weights.device_bytes : &step->weights.host_bytes) += status.st_size;
        largest_bytes = MAX(largest_bytes, status.st_size);
    }
    step->compute.device_bytes += step->compute.device_bytes / SHARE_OF_COMPUTE;
    step->compute.host_bytes +=
        MAX(step->compute.host_bytes / SHARE_OF_COMPUTE, largest_bytes / STAGED_SHARE_OF_FILE);
}

int adapters_open(struct adapters *out, const struct load *load, struct llama_model *model,
                  struct fault *fault)
{
    const struct engine_files *files = &load->options->files;
    out->count = 0;
    for (const struct engine_file *file = files->items; file < files->items + files->count;
         file++) {
        if (file->role != ENGINE_FILE_ADAPTER)
            continue;
        runtime_log_take();
        struct llama_adapter_lora *adapter = llama_adapter_lora_init(model, file->path);
        if (!adapter && runtime_log_take().no_room)
            return fault_set(fault, FAULT_NO_ROOM, "no memory for the adapter %s", file->path);
        if (!adapter)
            return fault_set(fault, FAULT_BAD_FILE, "lora: %s is not an adapter for this model",
                             file->path);
        out->items[out->count] = adapter;
        out->scales[out->count++] = (float)file->scale;
    }
    return 0;
}

struct application {
    struct adapters *adapters;
    struct llama_context *context;
};

static void apply(void *data)
{
    const struct application *application = data;
    struct adapters *adapters = application->adapters;
    llama_set_adapters_lora(application->context, adapters->items, adapters->count,
                            adapters->scales);
}

int adapters_apply(struct adapters *adapters, struct llama_context *context, struct fault *fault)
{
    return adapters->count ? guard_run(apply, &(struct application){adapters, context}, fault) : 0;
}
