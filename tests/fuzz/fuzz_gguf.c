/* Any bytes, as a model, projector or adapter: it is refused as a bad file, or gives
 * shapes that an engine can be asked for. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "admission/catalog/adapter.h"
#include "admission/catalog/info_reader.h"
#include "admission/catalog/projector.h"
#include "admission/catalog/shapes.h"
#include "base/file.h"
#include "base/units.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes);

static bool is_sound(int result, const struct fault *fault)
{
    if (result < 0 && fault->kind != FAULT_BAD_FILE)
        abort();
    return result == 0;
}

static void check_shapes(const struct model_info *info)
{
    static const struct model_settings settings = {
        .kv_layout = "auto", .kv_type = "f16", .pooling = "auto", .speculation = "auto"};
    for (enum engine_backend backend = ENGINE_BACKEND_HIP; backend < ENGINE_BACKEND_COUNT;
         backend++) {
        struct engine_device device = {.backend = backend, .integrated = true};
        struct shapes shapes = shapes_choose(&settings, info, &device, 120 * GIB);
        if (!shapes.count || shapes.count > COUNT_OF(shapes.items))
            abort();
        for (size_t i = 0; i < shapes.count; i++)
            if (shapes.items[i].context < 1 || shapes.items[i].parallel < 1 ||
                shapes.items[i].ubatch_size < 1)
                abort();
    }
}

static void try_as_model(const char *path, struct model_info *out)
{
    static struct info_reader reader;
    struct gguf_summary summary;
    struct fault fault;
    if (!is_sound(gguf_summarize(path, info_reader_begin(&reader), &summary, &fault), &fault) ||
        !is_sound(info_reader_end(&reader, path, out, &fault), &fault))
        return;
    /* Tensors of an unknown type need no data, so a short file can stand for a large model. */
    out->file_bytes = MAX(summary.tensor_bytes, out->parameters);
    out->table_bytes = summary.table_bytes;
    check_shapes(out);
    struct buf template = {0};
    is_sound(model_info_template(out, path, true, &template, &fault), &fault);
    buf_free(&template);
}

static void try_as_companion(const char *path, const struct model_info *model)
{
    struct gguf_summary summary;
    struct fault fault;
    struct projector_info projector = {.wanted_width = (uint64_t)model->embedding_width};
    struct gguf_visitor visitor = projector_info_visitor(&projector);
    is_sound(gguf_summarize_companion(path, &visitor, &summary, &fault), &fault);
    struct adapter_info adapter = {0};
    visitor = adapter_info_visitor(&adapter);
    if (is_sound(gguf_summarize_companion(path, &visitor, &summary, &fault), &fault))
        is_sound(adapter_check(&adapter, path, model, &fault), &fault);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    int fd = memfd_create("model.gguf", MFD_CLOEXEC);
    if (file_write_all(fd, data, size_bytes) < 0)
        abort();
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    struct model_info info = {0};
    try_as_model(path, &info);
    try_as_companion(path, &info);
    close(fd);
    return 0;
}
