/* Lookup tables that libllama maps, and of which it reads only the rows that tokens need. Which
 * tensors those are depends on the architecture and on libllama's version, and its own figures
 * count them as if they were resident. Only the thread that loads models calls these. */
#ifndef ENGINE_WORKER_LLAMA_LAZY_TABLES_H
#define ENGINE_WORKER_LLAMA_LAZY_TABLES_H

#include <llama.h>

/* For each model that is opened, with what libllama announced. */
void lazy_tables_note(const struct llama_model *model, int64_t size_bytes);
/* Never more than their real size. */
int64_t lazy_tables_bytes(const struct llama_model *model);
/* Its weights without them. */
int64_t lazy_tables_resident_bytes(const struct llama_model *model);

#endif
