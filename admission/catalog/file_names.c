#include "admission/catalog/file_names.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"

/* About four bits a weight is the usual trade of size for quality; failing that, the next up. */
const char *const USUAL_QUANTIZATIONS[] = {"Q4_K_M", "Q4_K_XL", "Q4_K_S", "MXFP4", "IQ4_XS",
                                           "Q4_0",   "Q5_K_M",  "Q6_K",   "Q8_0",  NULL};

const char *file_path_name(const char *path)
{
    return basename(path);
}

size_t file_name_stem_bytes(const char *name)
{
    if (is_named(name, PART_PATTERN))
        return strlen(name) - PART_SUFFIX_BYTES;
    return strlen(name) - (is_named(name, "?*.gguf") ? strlen(".gguf") : 0);
}

bool file_name_has_word(const char *path, size_t stem_bytes, const char *word)
{
    const char *end = path + stem_bytes;
    size_t size_bytes = strlen(word);
    for (const char *at = path; *word && (at = strcasestr(at, word)) && at + size_bytes <= end;
         at++)
        if ((at == path || strchr("-._/ ", at[-1])) &&
            (strchr("-./ ", at[size_bytes]) || is_named(at + size_bytes, "_MOE[-./ ]*")))
            return true;
    return false;
}

bool file_path_ends_with(const char *path, const char *suffix)
{
    size_t path_bytes = strlen(path);
    size_t suffix_bytes = strlen(suffix);
    return path_bytes > suffix_bytes && path[path_bytes - suffix_bytes - 1] == '/' &&
           strcasecmp(path + path_bytes - suffix_bytes, suffix) == 0;
}

static bool is_quantization(const char *text)
{
    return is_named(text, "q[0-9]*") || is_named(text, "[it]q[0-9]*") || is_named(text, "mxfp4*");
}

static bool names_no_model(const char *word)
{
    static const char *const PATTERNS[] = {"mmproj",
                                           "model",
                                           "gguf",
                                           "f16",
                                           "f32",
                                           "bf16",
                                           "fp16",
                                           "fp32",
                                           "ud",
                                           "i1",
                                           "0[0-9][0-9][0-9][0-9]",
                                           "of"};
    for (size_t i = 0; i < COUNT_OF(PATTERNS); i++)
        if (is_named(word, PATTERNS[i]))
            return true;
    return is_quantization(word);
}

/* The letters and digits of a file's name that say which model it is, in lower case. */
static void model_letters(const char *name, char out[NAME_MAX + 1])
{
    char words[NAME_MAX + 1];
    COPY_TEXT(words, name);
    for (char *at = words; (at = strcasestr(at, "mmproj")); at++)
        memset(at, '-', strlen("mmproj"));
    for (char *rest = words, *word; rest;) {
        /* An underscore divides words, but for those in a quantisation's name. */
        word = strsep(&rest, is_quantization(rest) ? "-. " : "-. _");
        for (bool skipped = names_no_model(word); !skipped && *word; word++)
            if (isalnum((unsigned char)*word))
                *out++ = (char)tolower((unsigned char)*word);
    }
    *out = '\0';
}

bool file_names_are_kin(const char *name, const char *other_name)
{
    char one[NAME_MAX + 1], other[NAME_MAX + 1];
    model_letters(name, one);
    model_letters(other_name, other);
    return strncmp(one, other, MIN(strlen(one), strlen(other))) == 0;
}

/* The longer the shared name, the higher. Among equals F16 wins, which every backend is quick at.
 */
int file_name_projector_rank(const char *name, const char *model_name)
{
    static const char *const TYPES[] = {"*q8_0*", "*bf16*", "*[!b]f16*"};
    char letters[NAME_MAX + 1], model[NAME_MAX + 1];
    model_letters(name, letters);
    model_letters(model_name, model);
    if (!is_named(name, PROJECTOR_PATTERN ".gguf") || *name == '.' || !strstr(model, letters))
        return FILE_NAME_UNRELATED;
    size_t type = COUNT_OF(TYPES);
    while (type && !is_named(name, TYPES[type - 1]))
        type--;
    return (int)(strlen(letters) * (COUNT_OF(TYPES) + 1) + type);
}

/* How much of the model's name it begins with. */
int file_name_head_rank(const char *name, const char *model_name)
{
    name += is_named(name, HEAD_PREFIX "*") ? strlen(HEAD_PREFIX) : 0;
    int rank = 0;
    while (name[rank] &&
           tolower((unsigned char)name[rank]) == tolower((unsigned char)model_name[rank]))
        rank++;
    return rank;
}

bool file_name_is_head(const char *name)
{
    return is_named(name, HEAD_PREFIX "*") || is_named(name, "gemma*-assistant*");
}

bool file_name_is_other_drafter(const char *name)
{
    return is_named(name, "eagle3-*") || is_named(name, "dflash-*") || is_named(name, "dspark-*");
}

bool file_name_is_quantization_folder(const char *name)
{
    return is_named(name, "*q[0-9]_*") || is_named(name, "*f16") || names_no_model(name);
}
