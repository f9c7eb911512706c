/* What a LoRA adapter's header says, to refuse one that cannot fit its model before any load. */
#ifndef ADMISSION_CATALOG_ADAPTER_H
#define ADMISSION_CATALOG_ADAPTER_H

#include "admission/catalog/gguf.h"
#include "admission/catalog/model_info.h"

/* Zero-initialise it. */
struct adapter_info {
    char architecture[GGUF_TEXT_BYTES];
    bool is_lora, has_trigger;
    uint64_t input_width; /* of the first attention projection that it changes; 0 if it has none */
};

struct gguf_visitor adapter_info_visitor(struct adapter_info *info);
/* FAULT_BAD_FILE. */
int adapter_check(const struct adapter_info *info, const char *path, const struct model_info *model,
                  struct fault *fault);

#endif
