/* The other ways in which clients name a model: by its file, by its Hugging Face repository, and
 * with or without Ollama's default tag. A name is only compared, and never opened as a path. */
#ifndef ADMISSION_CATALOG_SPELLING_H
#define ADMISSION_CATALOG_SPELLING_H

#include "admission/catalog/index.h"

/* The entry with that id or alias, else the only one that `name` can mean. FAULT_NOT_FOUND if
 * there is none, or if there are several, which it lists. */
const struct index_entry *spelling_resolve(const struct index *index, const char *name,
                                           struct fault *fault);

#endif
