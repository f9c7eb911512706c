#include "ctl/pull/choice.h"

#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "admission/catalog/file_names.h"
#include "base/text.h"
#include "base/units.h"
#include "ctl/cli/screen.h"

enum name_match {
    MATCH_NONE,
    MATCH_WORD,
    MATCH_NAME,
    MATCH_PATH
};

/* The path is used beneath the models folder, where the daemon would also skip a hidden name. */
static bool is_safe(const char *path)
{
    for (const char *at = path; *at; at++)
        if ((unsigned char)*at < ' ')
            return false;
    return !strchr("./", path[0]) && !strstr(path, "/.") && !strstr(path, "//") &&
           strlen(path) < PATH_MAX;
}

/* A model that was quantised with one may have the word in its name too. */
static bool is_importance_matrix(const char *name)
{
    return is_named(name, "imatrix*") || (is_named(name, "*imatrix.gguf") &&
                                          !is_named(name, "*q[0-9]_*") && !is_named(name, "*fp4*"));
}

static enum remote_kind kind_of(const char *path)
{
    const char *name = file_path_name(path);
    if (is_named(path, PROJECTOR_PATTERN))
        return REMOTE_PROJECTOR;
    if (file_name_is_head(name))
        return REMOTE_HEAD;
    if (file_name_is_other_drafter(name))
        return REMOTE_OTHER_DRAFTER;
    return is_importance_matrix(name) ? REMOTE_MATRIX : REMOTE_MODEL;
}

static bool read_file(const cJSON *entry, struct remote_file *out)
{
    const char *path = json_get_string(entry, "rfilename");
    if (!path || !is_safe(path) || !is_named(path, "*.gguf"))
        return false;
    const cJSON *stored = json_get(entry, "lfs");
    *out = (struct remote_file){.path = path,
                                .sha256 = json_get_string(stored, "sha256"),
                                .stem_bytes = (int)(strlen(path) - strlen(".gguf")),
                                .part = 1,
                                .part_count = 1,
                                .kind = kind_of(path)};
    if (!json_to_int(json_get(stored, "size"), &out->size_bytes) || out->size_bytes < 0 ||
        out->size_bytes > TIB)
        out->size_bytes = 0;
    if (is_named(path, PART_PATTERN)) {
        out->stem_bytes = (int)(strlen(path) - PART_SUFFIX_BYTES);
        char *end = NULL;
        out->part = (int)strtol(path + out->stem_bytes + 1, &end, 10);
        out->part_count = (int)strtol(end + strlen("-of-"), NULL, 10);
    }
    return out->part >= 1 && out->part <= out->part_count;
}

static int compare_stems(const struct remote_file *a, const struct remote_file *b)
{
    int order = strncmp(a->path, b->path, (size_t)MIN(a->stem_bytes, b->stem_bytes));
    return order ? order : a->stem_bytes - b->stem_bytes;
}

static int compare_models(const struct remote_file *a, const struct remote_file *b)
{
    int order = compare_stems(a, b);
    return order ? order : a->part_count - b->part_count;
}

static int compare_files(const void *left, const void *right)
{
    const struct remote_file *a = left;
    const struct remote_file *b = right;
    int order = compare_models(a, b);
    return order ? order : a->part - b->part;
}

static int64_t model_bytes(const struct file_choice *choice, const struct remote_file *first)
{
    int64_t size_bytes = 0;
    for (const struct remote_file *part = first;
         part < choice->files + choice->file_count && !compare_models(first, part); part++)
        size_bytes += part->size_bytes;
    return size_bytes;
}

static bool is_in_head_folder(const struct remote_file *file)
{
    return is_named(file->path, "mtp/*") || is_named(file->path, "*/mtp/*");
}

/* Where a name leaves it open, the other files decide. A folder MTP may hold whole models too, but
 * a head is far smaller than any. */
static void settle_kinds(struct file_choice *choice)
{
    struct remote_file *end = choice->files + choice->file_count;
    int64_t least_bytes = -1;
    for (const struct remote_file *at = choice->files; at < end; at++) {
        if (at->kind != REMOTE_MODEL || at->part != 1 || is_in_head_folder(at))
            continue;
        int64_t size_bytes = model_bytes(choice, at);
        least_bytes = least_bytes < 0 ? size_bytes : MIN(least_bytes, size_bytes);
    }
    for (struct remote_file *at = choice->files; at < end; at++) {
        if (at->kind == REMOTE_MODEL && is_in_head_folder(at) && at->part_count == 1 &&
            2 * at->size_bytes < least_bytes)
            at->kind = REMOTE_HEAD;
        if (at->kind == REMOTE_MATRIX && least_bytes < 0 && is_named(at->path, "*-imatrix.gguf"))
            at->kind = REMOTE_MODEL;
    }
}

static bool has_word(const struct remote_file *file, const char *word)
{
    return file_name_has_word(file->path, (size_t)file->stem_bytes, word);
}

static bool is_called(const struct remote_file *file, const char *from, const char *name)
{
    size_t stem_bytes = (size_t)(file->path + file->stem_bytes - from);
    bool names_a_part = file->part_count > 1 && is_named(name, PART_PATTERN);
    size_t name_bytes = strlen(name) - (names_a_part ? PART_SUFFIX_BYTES : 0);
    return strcasecmp(from, name) == 0 ||
           (name_bytes == stem_bytes && strncasecmp(from, name, stem_bytes) == 0);
}

/* A model that is offered both whole and in parts counts once, as the first of them. */
static enum name_match match(const struct file_choice *choice, const struct remote_file *file,
                             const char *quant)
{
    if (file->kind == REMOTE_PROJECTOR || file->kind == REMOTE_MATRIX)
        return MATCH_NONE;
    if (quant && strcmp(file->path, quant) == 0 && file->part == 1)
        return MATCH_PATH;
    if (file > choice->files && compare_stems(file - 1, file) == 0)
        return MATCH_NONE;
    if (quant && is_called(file, file->path, quant))
        return MATCH_PATH;
    if (quant && is_called(file, file_path_name(file->path), quant))
        return MATCH_NAME;
    return file->kind == REMOTE_MODEL && (!quant || has_word(file, quant)) ? MATCH_WORD
                                                                           : MATCH_NONE;
}

/* Counts the best matches, and chooses the first. A NULL `quant` matches every model. */
static size_t find(struct file_choice *choice, const char *quant)
{
    enum name_match best = MATCH_WORD;
    size_t count = 0;
    for (const struct remote_file *at = choice->files; at < choice->files + choice->file_count;
         at++) {
        enum name_match found = match(choice, at, quant);
        if (found < best)
            continue;
        count = found > best ? 1 : count + 1;
        choice->chosen = count == 1 ? at : choice->chosen;
        best = found;
    }
    return count;
}

static void list(const struct file_choice *choice, const char *quant)
{
    static const struct column columns[] = {{"NAME", false}, {"SIZE", true}, {"PARTS", true}};
    struct columns table = {.columns = columns, .column_count = COUNT_OF(columns)};
    const struct remote_file *end = choice->files + choice->file_count;
    for (const struct remote_file *at = choice->files; at < end; at++) {
        if (!match(choice, at, quant))
            continue;
        columns_add(&table, STYLE_PLAIN, "%.*s", at->stem_bytes, at->path);
        columns_add(&table, STYLE_PLAIN, "%s", size_format(model_bytes(choice, at)).text);
        columns_add(&table, STYLE_PLAIN, "%.0d", at->part_count > 1 ? at->part_count : 0);
    }
    struct screen screen = screen_open(stdout);
    (void)columns_print(&table, &screen);
    fflush(stdout);
}

static bool can_be_checked(const struct remote_file *file)
{
    size_t digits = file->sha256 ? strspn(file->sha256, "0123456789abcdef") : 0;
    return digits == (size_t)2 * SHA256_BYTES && !file->sha256[digits] && file->size_bytes;
}

static int check_parts(const struct file_choice *choice, struct fault *fault)
{
    const struct remote_file *first = choice->chosen;
    for (int i = 0; i < first->part_count; i++) {
        const struct remote_file *file = first + i;
        if (file == choice->files + choice->file_count || compare_models(first, file) ||
            file->part != i + 1)
            return fault_set(fault, FAULT_NOT_FOUND, "the repository lacks part %d of %d of '%.*s'",
                             i + 1, first->part_count, first->stem_bytes, first->path);
        if (!can_be_checked(file))
            return fault_set(fault, FAULT_NOT_FOUND,
                             "the hub gives no size or SHA-256 to check '%s' by; if the repository "
                             "is gated, accept its terms and set HF_TOKEN",
                             file->path);
    }
    return 0;
}

static int choose(struct file_choice *choice, const char *quant, struct fault *fault)
{
    const char *tried = quant;
    size_t count = find(choice, tried);
    if (!quant && count > 1) {
        count = 0;
        for (size_t i = 0; USUAL_QUANTIZATIONS[i] && !count; i++)
            count = find(choice, tried = USUAL_QUANTIZATIONS[i]);
    }
    if (count == 1)
        return check_parts(choice, fault);
    list(choice, count ? tried : NULL);
    if (count)
        return fault_set(fault, FAULT_INVALID,
                         "%zu models match '%s': put one of these names after the colon", count,
                         tried);
    return fault_set(fault, FAULT_INVALID,
                     "no model matches '%s': put one of these names, or its quantisation, after "
                     "the colon",
                     quant ? quant : USUAL_QUANTIZATIONS[0]);
}

int choice_make(struct file_choice *choice, const cJSON *listing, const char *quant,
                struct fault *fault)
{
    const cJSON *entries = json_get(listing, "siblings");
    *choice = (struct file_choice){
        .files = calloc((size_t)cJSON_GetArraySize(entries) + 1, sizeof *choice->files)};
    if (!choice->files)
        return fault_no_memory(fault);
    const cJSON *entry = NULL;
    cJSON_ArrayForEach (entry, entries)
        choice->file_count += read_file(entry, &choice->files[choice->file_count]);
    qsort(choice->files, choice->file_count, sizeof *choice->files, compare_files);
    settle_kinds(choice);
    if (!find(choice, NULL) && !find(choice, quant))
        return fault_set(
            fault, FAULT_NOT_FOUND,
            "the repository holds no GGUF model; look for one whose name ends in -GGUF");
    return choose(choice, quant, fault);
}

/* Whether the daemon looks there: beside the model, above its folder, or in MTP/ for a head. */
static bool lies_near(const struct remote_file *file, const char *model_path)
{
    char own[PATH_MAX], other[PATH_MAX];
    COPY_TEXT(own, file->path);
    COPY_TEXT(other, model_path);
    char *folder = dirname(own), *model_folder = dirname(other);
    if (file->kind == REMOTE_HEAD && is_named(file_path_name(folder), "mtp"))
        folder = dirname(folder);
    return strcmp(folder, model_folder) == 0 ||
           (file_name_is_quantization_folder(file_path_name(model_folder)) &&
            strcmp(folder, dirname(model_folder)) == 0);
}

/* Among heads that suit equally, Q8_0 wins: it guesses as well as F16, and sooner. */
static int rank(const struct remote_file *file, const struct remote_file *model)
{
    const char *name = file_path_name(file->path), *model_name = file_path_name(model->path);
    if (file->part_count > 1 || !can_be_checked(file) || !lies_near(file, model->path))
        return FILE_NAME_UNRELATED;
    if (file->kind == REMOTE_PROJECTOR)
        return file_name_projector_rank(name, model_name);
    return 2 * file_name_head_rank(name, model_name) + has_word(file, "Q8_0");
}

const struct remote_file *choice_companion(const struct file_choice *choice, enum remote_kind kind)
{
    const struct remote_file *best = NULL, *end = choice->files + choice->file_count;
    for (const struct remote_file *at = choice->files; at < end; at++)
        if (at->kind == kind &&
            rank(at, choice->chosen) > (best ? rank(best, choice->chosen) : FILE_NAME_UNRELATED))
            best = at;
    return choice->chosen->kind == REMOTE_MODEL ? best : NULL;
}
