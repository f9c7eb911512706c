/* A YAML file as a cJSON tree. */
#ifndef CTL_IMPORT_YAML_TREE_H
#define CTL_IMPORT_YAML_TREE_H

#include "base/json.h"

/* The first document, with its aliases and merge keys resolved. A number or a boolean is a raw
 * item, so that every scalar but null has its text in `valuestring`. The caller owns the result. */
cJSON *yaml_tree_parse(const char *text, size_t size_bytes, struct fault *fault);

#endif
