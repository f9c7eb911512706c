/* Finds the projector that belongs to a model, and reads what it takes. */
#ifndef ADMISSION_CATALOG_PROJECTOR_H
#define ADMISSION_CATALOG_PROJECTOR_H

#include <limits.h>

#include "admission/catalog/file_stamps.h"
#include "admission/catalog/model_info.h"

/* Zero-initialise it. */
struct projector_info {
    unsigned modalities;
    int64_t output_width; /* 0 if the file does not say */
};

/* For gguf_summarize_projector. */
struct gguf_visitor projector_info_visitor(struct projector_info *info);

/* Looks beside the weights for an undamaged projector of the model's width, whose name is the
 * model's or names no model. Stamps all that the answer depends on. */
bool projector_find(const char *weights_path, int32_t embedding_width, struct file_stamps *stamps,
                    char out_path[PATH_MAX]);

#endif
