/* The input is two names of files, a line each. Kinship goes both ways. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "admission/catalog/file_names.h"
#include "base/buf.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes);

static void compare(const char *name, const char *other)
{
    size_t stem_bytes = file_name_stem_bytes(name);
    if (stem_bytes > strlen(name) ||
        file_names_are_kin(name, other) != file_names_are_kin(other, name) ||
        file_name_projector_rank(name, other) < FILE_NAME_UNRELATED ||
        file_name_head_rank(name, other) < FILE_NAME_UNRELATED ||
        (file_path_ends_with(name, other) && strlen(other) >= strlen(name)) ||
        (file_name_has_word(name, stem_bytes, other) && !strcasestr(name, other)) ||
        (file_name_is_quantization_folder(name) && !*name))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    struct buf text = {0};
    buf_add(&text, data, size_bytes);
    /* Copies of their exact size, so that a read past either is noticed. */
    const char *first = buf_text(&text);
    const char *second = strchrnul(first, '\n');
    char *name = strndup(first, (size_t)(second - first));
    char *other = strdup(second + (*second != '\0'));
    compare(name, other);
    free(name);
    free(other);
    buf_free(&text);
    return 0;
}
