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
#define HEAD_PREFIX "mtp-"

enum {
    FILE_NAME_UNRELATED = -1
};

/* How well a file's name suits the model's, from 0 up. Neither has a folder. */
int file_name_projector_rank(const char *name, const char *model_name); /* or UNRELATED */
int file_name_head_rank(const char *name, const char *model_name);
/* Whether two files are one model, in whatever quantisation. */
bool file_names_are_kin(const char *name, const char *other_name);

/* Repositories give each large quantisation a folder, and keep the projector and head above them.
 */
bool file_name_is_quantization_folder(const char *name);

static inline bool is_named(const char *name, const char *pattern)
{
    return fnmatch(pattern, name, FNM_CASEFOLD) == 0;
}

#endif
