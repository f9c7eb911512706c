/* From llama-swap's config.yaml to settings. */
#ifndef CTL_IMPORT_LLAMA_SWAP_H
#define CTL_IMPORT_LLAMA_SWAP_H

#include "base/fault.h"
#include "ctl/import/draft.h"

/* Fails only if the text is not such a file. All other trouble becomes the draft's notes. */
int llama_swap_import(struct conf_draft *draft, const char *text, size_t size_bytes,
                      struct fault *fault);

#endif
