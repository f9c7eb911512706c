/* The hashes that say when an engine, a plan or a saved conversation can be used again. Neither
 * holds a model's name or the spelling of a path. */
#ifndef ADMISSION_CATALOG_KEYS_H
#define ADMISSION_CATALOG_KEYS_H

#include "admission/catalog/spec.h"

/* For model_spec.key; the rest of `spec` is filled in. */
uint64_t key_of_load(const struct model_spec *spec, const struct model_files *files,
                     const char *runtime);

/* Only what changes the bytes of a saved state: it outlasts a new context, draft or tuning. */
uint64_t key_of_state(const struct model_spec *spec, const struct model_files *files,
                      const char *runtime);

#endif
