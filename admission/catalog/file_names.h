/* What a GGUF file's name says. The scan and `roomctl pull` must read names alike. */
#ifndef ADMISSION_CATALOG_FILE_NAMES_H
#define ADMISSION_CATALOG_FILE_NAMES_H

#include <fnmatch.h>
#include <stdbool.h>
#include <stddef.h>

/* How libllama names the parts of a multi-file model, from the part's number and their count. */
#define PART_SUFFIX_FORMAT "-%05d-of-%05d.gguf"
#define PART_SUFFIX_BYTES (sizeof "-00001-of-00002.gguf" - 1)

#define PART_PATTERN "?*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].gguf"
#define PROJECTOR_PATTERN "*mmproj*"
#define HEAD_PREFIX "mtp-"
#define DEFAULT_TAG ":latest"

enum {
    FILE_NAME_UNRELATED = -1
};

/* Which one is meant where a repository has several, best first. Ends with NULL. */
extern const char *const USUAL_QUANTIZATIONS[];

/* What follows the last slash, for files where <libgen.h> hides the basename that takes a const. */
const char *file_path_name(const char *path);
/* The size of a name or path without its ".gguf" and its part's number. */
size_t file_name_stem_bytes(const char *name);
/* Whether `word` stands whole in the stem: F16 is not in BF16, nor Q4_K in Q4_K_M. */
bool file_name_has_word(const char *path, size_t stem_bytes, const char *word);
/* Whether `suffix` is the last whole components of `path`, in any letter case, but not all. */
bool file_path_ends_with(const char *path, const char *suffix);

/* How well a file's name suits the model's, from 0 up. Neither has a folder. */
int file_name_projector_rank(const char *name, const char *model_name); /* or UNRELATED */
int file_name_head_rank(const char *name, const char *model_name);
/* Whether two files are one model, in whatever quantisation. */
bool file_names_are_kin(const char *name, const char *other_name);

/* For where no header can be read: the names of prediction heads, and of the heads that roomd
 * does not draft with. */
bool file_name_is_head(const char *name);
bool file_name_is_other_drafter(const char *name);

/* Repositories give each large quantisation a folder, and keep the projector and head above them.
 */
bool file_name_is_quantization_folder(const char *name);

static inline bool is_named(const char *name, const char *pattern)
{
    return fnmatch(pattern, name, FNM_CASEFOLD) == 0;
}

#endif
