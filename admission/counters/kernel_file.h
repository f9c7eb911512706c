/* Reading the kernel's text files strictly: what is not exactly a number is unreadable. */
#ifndef ADMISSION_COUNTERS_KERNEL_FILE_H
#define ADMISSION_COUNTERS_KERNEL_FILE_H

#include <limits.h>

#include "admission/counters/counters.h"
#include "base/buf.h"

#define KERNEL_PAGE_BYTES ((int64_t)4096)

/* Formats a path. One that is too long becomes "", which names no file. */
void source_path(char out[PATH_MAX], const char *format, ...) PRINTF_LIKE(2, 3);
bool source_exists(const char *folder, const char *name);

/* Replaces `text` with the file's content. READING_ABSENT means that there is no such file. */
enum reading_state source_load(struct buf *text, const char *folder, const char *name);

/* The rest of the line that starts with the whole word `name`, or NULL. */
const char *source_field(const char *text, const char *name);

enum source_unit {
    SOURCE_PLAIN, /* "4096" */
    SOURCE_KB,    /* "4 kB" */
    SOURCE_DRM,   /* "4096", "4 KiB" or "1 MiB" */
};

/* Parses up to the end of the line. A NULL `value` is absent, and one past SIZE_MAX_BYTES is
 * unlimited, so sums never overflow. *out changes only with READING_OK. */
enum reading_state source_parse(const char *value, enum source_unit unit, int64_t *out);

/* A file that holds one number, or "max" for unlimited. `scratch` is overwritten. */
enum reading_state source_load_number(struct buf *scratch, const char *folder, const char *name,
                                      int64_t *out);

/* A field's number, or -1 if it has none. */
int64_t source_number(const char *text, const char *name, enum source_unit unit);

/* The number in a name such as "card1", or -1 if it is not `prefix` and digits. */
int64_t source_name_number(const char *name, const char *prefix);

/* Calls `visit` with each name in the folder but the hidden ones. False if it cannot be listed. */
bool source_list(const char *folder, void (*visit)(void *context, const char *name), void *context);

#endif
