/* What a GGUF file's name says. The scan and `roomctl pull` must read names alike. */
#ifndef ADMISSION_CATALOG_FILE_NAMES_H
#define ADMISSION_CATALOG_FILE_NAMES_H

#include <fnmatch.h>
#include <stdbool.h>

/* How libllama names the parts of a multi-file model, from the part's number and their count. */
#define PART_SUFFIX_FORMAT "-%05d-of-%05d.gguf"
#define PART_SUFFIX_BYTES (sizeof "-00001-of-00002.gguf" - 1)

#define PART_PATTERN "?*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].gguf"
#define PROJECTOR_PATTERN "*mmproj*"

static inline bool is_named(const char *name, const char *pattern)
{
    return fnmatch(pattern, name, FNM_CASEFOLD) == 0;
}

#endif
