/* What an Ollama model's Modelfile said, as roomd's settings. It only fills those that are unset,
 * as a GGUF's own values do. */
#ifndef ADMISSION_CATALOG_MODELFILE_H
#define ADMISSION_CATALOG_MODELFILE_H

#include "admission/catalog/catalog.h"
#include "admission/catalog/ollama_manifest.h"

/* Its texts lie in `arena`, or where they were. */
struct modelfile {
    struct model_settings settings;
    struct ollama_origin origin;
};

/* NULL with a fault as from ollama_read_text. Logs what it cannot carry over. */
struct modelfile *modelfile_read(const struct ollama_manifest *manifest, const char *id,
                                 const struct model_settings *settings,
                                 const struct model_info *info, struct arena *arena,
                                 struct file_stamps *stamps, struct fault *fault);

/* The PARAMETER lines. Appends the names of those that it cannot use, each after ", ". Fails only
 * for lack of memory. */
int modelfile_take_parameters(const cJSON *parameters, const struct model_info *info,
                              struct model_settings *settings, struct arena *arena,
                              struct buf *out_unused);

#endif
