/* Any text as a model's name: it means one of the models, or is not found. */
#include <stdlib.h>

#include "admission/catalog/spelling.h"
#include "base/util.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes);

static const struct model_settings settings = {.path = ""};

/* In order of id. */
static struct catalog_model models[] = {
    {.id = "a/m-Q8_0", .path = "/models/own/m-GGUF/m-Q8_0.gguf"},
    {.id = "b/m-Q8_0", .path = "/hub/models--own--m-GGUF/snapshots/1/m-Q8_0.gguf"},
    {.id = "big-Q4_K_M", .path = "/cache/own_big_big-Q4_K_M-00001-of-00002.gguf"},
    {.id = "hf.co/own/n:Q4_0", .path = "/store/blobs/sha256-0"},
    {.id = "tiny:latest", .path = "/store/blobs/sha256-1"},
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    struct index_entry entries[COUNT_OF(models)];
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        models[i].settings = &settings;
        entries[i] = (struct index_entry){.name = models[i].id, .model = &models[i]};
    }
    struct index index = {.entries = entries, .count = COUNT_OF(entries)};
    struct buf name = {0};
    buf_add(&name, data, size_bytes);
    struct fault fault = {0};
    const struct index_entry *found = spelling_resolve(&index, buf_text(&name), &fault);
    if (found ? spelling_resolve(&index, found->name, &fault) != found
              : fault.kind != FAULT_NOT_FOUND)
        abort();
    buf_free(&name);
    return 0;
}
