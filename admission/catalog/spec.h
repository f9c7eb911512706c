/* Builds a model_spec from validated files and their settings. */
#ifndef ADMISSION_CATALOG_SPEC_H
#define ADMISSION_CATALOG_SPEC_H

#include <sys/stat.h>

#include "admission/catalog/catalog.h"
#include "base/arena.h"

struct model_files {
    struct engine_files list;
    uint64_t identities[ENGINE_FILES_MAX]; /* of each, with all its parts, whatever its path */
    uint64_t file_systems;                 /* that they lie on */
    int64_t tensor_bytes;                  /* of all */
    int64_t modified_s;                    /* of the weights */
    int64_t file_bytes;                    /* of the weights */
    int64_t table_bytes;                   /* left on disk, and not in tensor_bytes */
    struct model_info info;                /* of the weights */
};

/* Counts one more part of the file at `index` in the list. */
void model_files_add(struct model_files *files, size_t index, const char *path,
                     const struct stat *status, int64_t tensor_bytes);

/* `settings` belongs to `config`, which the spec keeps alive, or to an arena that it adopts. */
struct model_spec *spec_create(const char *id, const struct model_files *files,
                               struct config *config, const struct model_settings *settings,
                               const struct engine_device *device, struct fault *fault);
/* Takes over the arena, for settings that lie in it. */
void spec_adopt(struct model_spec *spec, struct arena *arena);

#endif
