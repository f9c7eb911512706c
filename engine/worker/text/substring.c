#include "engine/worker/text/substring.h"

#include <stdlib.h>
#include <string.h>

int substring_init(struct substring *substring, const char *text)
{
    size_t size_bytes = strlen(text);
    *substring = (struct substring){
        .text = strdup(text),
        .fallback = calloc(size_bytes + 1, sizeof *substring->fallback),
        .size_bytes = (uint16_t)size_bytes,
    };
    if (!substring->text || !substring->fallback)
        return -1;
    for (size_t i = 1; i < size_bytes; i++)
        substring->fallback[i + 1] = substring_advance(substring, substring->fallback[i], text[i]);
    return 0;
}

void substring_free(struct substring *substring)
{
    free(substring->text);
    free(substring->fallback);
    *substring = (struct substring){0};
}

uint16_t substring_advance(const struct substring *substring, uint16_t matched_bytes, char byte)
{
    for (;;) {
        if (matched_bytes < substring->size_bytes && substring->text[matched_bytes] == byte)
            return matched_bytes + 1;
        if (!matched_bytes)
            return 0;
        matched_bytes = substring->fallback[matched_bytes];
    }
}
