#include "engine/worker/text/substring.h"

#include <stdlib.h>
#include <string.h>

int needle_init(struct needle *needle, const char *text)
{
    size_t size_bytes = strlen(text);
    *needle = (struct needle){
        .text = strdup(text),
        .fallback = calloc(size_bytes + 1, sizeof *needle->fallback),
        .size_bytes = (uint16_t)size_bytes,
    };
    if (!needle->text || !needle->fallback)
        return -1;
    for (size_t i = 1; i < size_bytes; i++)
        needle->fallback[i + 1] = needle_advance(needle, needle->fallback[i], text[i]);
    return 0;
}

void needle_free(struct needle *needle)
{
    free(needle->text);
    free(needle->fallback);
    *needle = (struct needle){0};
}

uint16_t needle_advance(const struct needle *needle, uint16_t matched_bytes, char byte)
{
    for (;;) {
        if (matched_bytes < needle->size_bytes && needle->text[matched_bytes] == byte)
            return matched_bytes + 1;
        if (!matched_bytes)
            return 0;
        matched_bytes = needle->fallback[matched_bytes];
    }
}
