/* What the flags and the file say, before any value is checked. */
#ifndef CONFIG_SOURCE_H
#define CONFIG_SOURCE_H

#include "base/arena.h"
#include "config/config.h"
#include "config/setting_lookup.h"

enum {
    CONFIG_FORMAT_VERSION = 1
};

struct assignment {
    struct assignment *next;
    const struct setting *setting;
    const char *text;
    int line; /* 0 for a flag */
};

/* The flags, [roomd], or one [model NAME]. */
struct layer {
    struct layer *next;
    const char *name; /* of a model */
    int line;
    struct assignment *first, *last;
};

/* Zero-initialise it, and free its arena. */
struct source {
    struct arena arena;
    const char *file; /* as the user wrote it, or NULL */
    struct layer flags, roomd;
    struct layer *models; /* in the file's order */
    size_t model_count;
};

/* Sets `file` too. The source borrows from `argv`. */
int source_read_flags(struct source *source, int argc, char *const *argv,
                      enum config_action *out_action, struct fault *fault);
int source_read_file(struct source *source, struct fault *fault);

/* Appends a copy of `assignment`, which borrows its text. */
int layer_add(struct layer *layer, struct assignment assignment, struct arena *arena,
              struct fault *fault);
/* The layer's first assignment to `key`, or NULL. */
const struct assignment *layer_find(const struct layer *layer, const char *key);

/* Puts the file, line and key, or the flag, before the fault's message. Returns -1. */
int source_blame(const struct source *source, const struct assignment *assignment,
                 struct fault *fault);

#endif
