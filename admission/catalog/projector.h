/* Finds the projector that belongs to a model, and reads what it takes. */
#ifndef ADMISSION_CATALOG_PROJECTOR_H
#define ADMISSION_CATALOG_PROJECTOR_H

#include <limits.h>

#include "admission/catalog/file_stamps.h"
#include "admission/catalog/model_info.h"

/* Zero-initialise it. */
struct projector_info {
    unsigned modalities;
    uint64_t wanted_width;                   /* the caller's, or 0 */
    uint64_t stated_width;                   /* 0 if the file does not say */
    bool has_wanted_width, has_stated_width; /* among its last tensors */
};

/* For gguf_summarize_companion. */
struct gguf_visitor projector_info_visitor(struct projector_info *info);

/* Whether a file that is known to belong to the model `name` is a sound projector. Logs it if not.
 */
bool projector_is_sound(const char *path, const char *name, struct file_stamps *stamps);

/* Looks beside the weights, and then beside the file that they link to, for an undamaged projector
 * of the model's width. Its name is the model's, or names no model where there is no other that it
 * could be for. Stamps all that the answer depends on. */
bool projector_find(const char *weights_path, int32_t embedding_width, struct file_stamps *stamps,
                    char out_path[PATH_MAX]);

#endif
