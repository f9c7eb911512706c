/* A roomd.conf in the making, with notes on what is missing from it. It takes only what roomd's own
 * checks accept, and turns the rest into notes. A failed allocation sticks, as in a buf. */
#ifndef CTL_IMPORT_DRAFT_H
#define CTL_IMPORT_DRAFT_H

#include "base/arena.h"
#include "base/buf.h"

enum {
    DRAFT_SECTIONS_MAX = 1024, /* as in a settings file */
    DRAFT_VALUE_MAX_BYTES = 16384,
};

struct conf_line {
    struct conf_line *next;
    const char *key, *text;
};

struct conf_section {
    struct conf_section *next;
    struct conf_draft *draft;
    const char *name; /* NULL for [roomd] */
    struct conf_line *lines;
    struct buf lost;     /* a line for each thing that was not carried over */
    struct buf needless; /* "--jinja, -ngl 99" */
    bool unfinished;     /* roomd would refuse it, so it is printed as comments */
};

struct conf_draft {
    struct arena arena;
    struct conf_section daemon; /* the models follow it */
    size_t model_count;
    bool failed;
};

/* The draft must not move afterwards. */
void draft_init(struct conf_draft *draft);
void draft_free(struct conf_draft *draft);

/* Text that lasts as long as the draft; "" without memory. */
const char *draft_format(struct conf_draft *draft, const char *format, ...) PRINTF_LIKE(2, 3);

/* NULL, with a note, if the name cannot be a section's. */
struct conf_section *draft_add_model(struct conf_draft *draft, const char *name);
/* By its name or an alias, or NULL. */
struct conf_section *draft_find_model(struct conf_draft *draft, const char *name);

/* Sets a key, or adds to it if it is a list. A path is made absolute. If roomd would refuse the
 * value, it returns false and notes that about `origin`, which is how the user wrote it. */
bool section_set(struct conf_section *section, const char *origin, const char *key,
                 const char *text);
/* The key's first value, or NULL. */
const char *section_get(const struct conf_section *section, const char *key);
void section_unset(struct conf_section *section, const char *key);
/* Adds members to chat_template_kwargs. `json` is an object. */
void section_add_variables(struct conf_section *section, const char *origin, const char *json);

void section_lose(struct conf_section *section, const char *origin, const char *format, ...)
    PRINTF_LIKE(3, 4);
void section_skip(struct conf_section *section, const char *origin);

/* Appends the file's text. Fails `out` if the draft has failed. */
void draft_print(const struct conf_draft *draft, struct buf *out);

#endif
