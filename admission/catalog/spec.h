/* Builds a model_spec from validated files and their settings. */
#ifndef ADMISSION_CATALOG_SPEC_H
#define ADMISSION_CATALOG_SPEC_H

#include <sys/stat.h>

#include "admission/catalog/catalog.h"

struct model_files {
    const char *path;       /* of the first part */
    const char *draft_path; /* "" without a draft model */
    uint64_t identity;
    uint64_t draft_identity; /* of its path and files */
    int64_t tensor_bytes;    /* with the draft model's */
    int64_t modified_s;
    int64_t file_bytes;
    struct model_info info;
};

/* Counts one more part. */
void model_files_add(struct model_files *files, const struct stat *status, int64_t tensor_bytes);

/* `settings` belongs to `config`, which the spec keeps alive. */
struct model_spec *spec_create(const char *id, const struct model_files *files,
                               struct config *config, const struct model_settings *settings,
                               const struct engine_device *device, struct fault *fault);

#endif
