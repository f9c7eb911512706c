/* Reading outside text, and making it safe to show. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

bool text_starts_with(const char *text, const char *start);
/* The size of the UTF-8 byte order mark that `text` starts with, or 0. */
size_t text_bom_bytes(const char *text);

/* Overwrites each byte that is not part of valid UTF-8 with '?'. */
void text_scrub(char *text);

/* As text_scrub, and turns control characters into spaces: one line, no terminal escapes. */
void text_flatten(char *text);

/* Writes `size_bytes - 1` random hex digits and a NUL. */
void text_random_hex(char *out, unsigned size_bytes);

/* A part of a text. */
struct text_span {
    uint32_t start_bytes, end_bytes;
};

#endif
