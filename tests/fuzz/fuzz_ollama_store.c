/* Any text as a template, a manifest and parameters: no path that comes of it leaves the blobs. */
#include <stdlib.h>
#include <string.h>

#include "admission/catalog/modelfile.h"
#include "base/text.h"
#include "server/chat/jinja/jinja.h"
#include "server/chat/template/go_template.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes);

static void try_as_json(const cJSON *tree)
{
    static const char blobs[] = "/store/blobs/";
    struct arena arena = {0};
    struct fault fault;
    struct ollama_manifest manifest;
    if (ollama_manifest_parse(tree, "/store", &arena, &manifest, &fault) == 0 &&
        (!text_starts_with(manifest.weights, blobs) ||
         strchr(manifest.weights + strlen(blobs), '/')))
        abort();
    struct model_settings settings = {.stop.items = (char *[]){NULL}, .sampling = sampling_unset()};
    struct buf unused = {0};
    modelfile_take_parameters(tree, &(struct model_info){.trained_context = 1 << 17}, &settings,
                              &arena, &unused);
    if (settings.stop.count > MODEL_STOPS_MAX || settings.context > 1 << 17 ||
        settings.max_tokens < 0)
        abort();
    buf_free(&unused);
    arena_free(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    struct buf text = {0}, jinja = {0};
    struct fault fault;
    buf_add(&text, data, size_bytes);
    if (go_template_translate(buf_text(&text), &jinja, &fault) == 0)
        jinja_free(jinja_parse(jinja.data, jinja.size_bytes, &fault));
    cJSON *tree = json_parse(buf_text(&text), text.size_bytes, &fault);
    if (tree)
        try_as_json(tree);
    cJSON_Delete(tree);
    buf_free(&jinja);
    buf_free(&text);
    return 0;
}
