/* Prediction heads that are files of their own. Whole models that have a head are named alike, so
 * a name only says which headers are worth reading. */
#ifndef ADMISSION_CATALOG_HEAD_FILE_H
#define ADMISSION_CATALOG_HEAD_FILE_H

#include <limits.h>

#include "admission/catalog/file_stamps.h"
#include "admission/catalog/model_info.h"

/* Whether it is a sound one, and is named like one. */
bool head_file_is_one(const char *path);
/* Whether this file, whatever its name, is one that fits the model. */
bool head_file_fits(const char *path, const struct model_info *model);
/* Looks beside the weights for one that fits the model. Stamps all that the answer depends on. */
bool head_file_find(const char *weights_path, const struct model_info *model,
                    struct file_stamps *stamps, char out_path[PATH_MAX]);

#endif
