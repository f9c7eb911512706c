/* Which of a repository's files make up the model that is asked for. */
#ifndef CTL_PULL_CHOICE_H
#define CTL_PULL_CHOICE_H

#include "base/json.h"

enum {
    SHA256_BYTES = 32
};

enum remote_kind {
    REMOTE_MODEL,
    REMOTE_PROJECTOR,
    REMOTE_HEAD,
    REMOTE_OTHER_DRAFTER, /* of a kind that roomd does not draft with */
    REMOTE_MATRIX,        /* by its name, probably an importance matrix */
};

/* Its texts point into the listing. */
struct remote_file {
    const char *path;   /* relative, and with no component that is empty or starts with a dot */
    const char *sha256; /* in lower-case hex */
    int64_t size_bytes;
    int stem_bytes; /* of the path without ".gguf" and the part's number */
    int part, part_count;
    enum remote_kind kind;
};

struct file_choice {
    struct remote_file *files; /* every GGUF, with each one's parts together and in order */
    size_t file_count;
    const struct remote_file *chosen; /* the first part; all are in one folder */
};

/* `quant` is a quantisation, a file's name or path, or NULL for the default. If it is missing or
 * ambiguous, this lists the choices on stdout and gives FAULT_INVALID. Free `files` either way. */
int choice_make(struct file_choice *choice, const cJSON *listing, const char *quant,
                struct fault *fault);

/* The chosen model's projector or head, which the daemon will find beside it, or NULL. */
const struct remote_file *choice_companion(const struct file_choice *choice, enum remote_kind kind);

#endif
