#include "engine/worker/llama/lazy_tables.h"

#include <string.h>

enum {
    MODELS_MAX = 8 /* more than an engine opens while one stays open */
};

/* The newest first, since a model may have the address of one that was freed. */
static struct {
    const struct llama_model *model;
    int64_t size_bytes;
} opened[MODELS_MAX];

void lazy_tables_note(const struct llama_model *model, int64_t size_bytes)
{
    memmove(opened + 1, opened, sizeof opened - sizeof *opened);
    opened[0].model = model;
    opened[0].size_bytes = size_bytes;
}

int64_t lazy_tables_bytes(const struct llama_model *model)
{
    for (size_t i = 0; i < MODELS_MAX; i++)
        if (opened[i].model == model)
            return opened[i].size_bytes;
    return 0;
}

int64_t lazy_tables_resident_bytes(const struct llama_model *model)
{
    return (int64_t)llama_model_size(model) - lazy_tables_bytes(model);
}
