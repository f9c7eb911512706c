/* Finds a string in text that arrives a byte at a time, in linear time. */
#ifndef ENGINE_WORKER_TEXT_SUBSTRING_H
#define ENGINE_WORKER_TEXT_SUBSTRING_H

#include <stddef.h>
#include <stdint.h>

struct substring {
    char *text;
    uint16_t *fallback; /* for each matched length, the longest shorter match that ends there */
    uint16_t size_bytes;
};

/* Copies `text`, of at most ENGINE_STOP_MAX_BYTES. -1 without memory. An empty one never matches.
 */
int substring_init(struct substring *substring, const char *text);
void substring_free(struct substring *substring);

/* Given how many of the substring's bytes end the text so far, how many do after `byte`. It is
 * found when that is size_bytes, and not 0. */
uint16_t substring_advance(const struct substring *substring, uint16_t matched_bytes, char byte);

#endif
