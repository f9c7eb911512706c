/* A model's files, as a list by role. The paths are borrowed. */
#ifndef ENGINE_PROTOCOL_FILES_H
#define ENGINE_PROTOCOL_FILES_H

#include <stdbool.h>
#include <stddef.h>

enum {
    ENGINE_FILES_MAX = 16
};

/* Of Gemma 4's head, which has no cache and attends to its model's. */
#define ENGINE_ASSISTANT_ARCHITECTURE "gemma4-assistant"

enum engine_file_role {
    ENGINE_FILE_WEIGHTS,
    ENGINE_FILE_PROJECTOR, /* turns images or sound into embeddings */
    ENGINE_FILE_HEAD,      /* predicts further tokens from the model's hidden state */
    ENGINE_FILE_DRAFT,     /* a small model that guesses for this one */
    ENGINE_FILE_ADAPTER,   /* a LoRA; the only role that several files may have */
    ENGINE_FILE_ROLE_COUNT
};

struct engine_file {
    enum engine_file_role role;
    const char *path; /* a GGUF, or the first part of a split one */
    double scale;     /* of an adapter */
};

/* The weights come first. */
struct engine_files {
    struct engine_file items[ENGINE_FILES_MAX];
    size_t count;
};

/* Of the first file with this role, or NULL. */
const char *engine_file_path(const struct engine_files *files, enum engine_file_role role);

/* What a message calls it: the setting that names the file, where there is one. */
const char *engine_file_role_name(enum engine_file_role role);
/* Whether such a file has a part in what the KV cache holds. */
bool engine_file_role_changes_state(enum engine_file_role role);

#endif
