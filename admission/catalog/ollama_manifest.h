/* Which blobs of an Ollama store make up one of its models. A manifest lies at
 * STORE/TREE/HOST/OWNER/NAME/TAG, and a blob at STORE/blobs/sha256-HEX. */
#ifndef ADMISSION_CATALOG_OLLAMA_MANIFEST_H
#define ADMISSION_CATALOG_OLLAMA_MANIFEST_H

#include "admission/catalog/file_stamps.h"
#include "base/arena.h"
#include "base/json.h"
#include "config/config.h"

enum {
    OLLAMA_NAME_DEPTH = 4,
    OLLAMA_TEXT_MAX_BYTES = 1 << 20, /* of a manifest, or a blob that is no GGUF */
};

/* Ollama 0.40 added the first, which wins. Ends with NULL. */
extern const char *const OLLAMA_MANIFEST_TREES[];

bool ollama_is_store(const char *folder);
/* Appends the name that `ollama list` shows for HOST/OWNER/NAME/TAG. */
void ollama_model_name(const char *place, struct buf *out);

/* The paths of blobs, or NULL. */
struct ollama_manifest {
    const char *weights, *projector, *draft;
    const char *parameters, *system_prompt, *template, *messages, *config;
    const char *adapters[MODEL_ADAPTERS_MAX];
    size_t adapter_count;
};

/* Of a manifest that lists several builds, it takes the best one that is on disk. The paths are
 * kept in `arena`, and whatever it reads is stamped. FAULT_BAD_FILE also for a model that is no
 * single GGUF; else as ollama_read_text. */
int ollama_manifest_read(const char *path, struct arena *arena, struct file_stamps *stamps,
                         struct ollama_manifest *out, struct fault *fault);
/* The same, from the parsed manifest of one build. */
int ollama_manifest_parse(const cJSON *tree, const char *store, struct arena *arena,
                          struct ollama_manifest *out, struct fault *fault);

/* Appends a small file, and stamps it. FAULT_SYSTEM if it could not be read; FAULT_BAD_FILE or
 * FAULT_NO_MEMORY. */
int ollama_read_text(const char *path, struct file_stamps *stamps, struct buf *out,
                     struct fault *fault);
/* The same, parsed. The caller owns the result. */
cJSON *ollama_read_json(const char *path, struct file_stamps *stamps, struct fault *fault);

#endif
