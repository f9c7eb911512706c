/* Finds a string in text that arrives a byte at a time, in linear time. */
#ifndef ENGINE_WORKER_TEXT_SUBSTRING_H
#define ENGINE_WORKER_TEXT_SUBSTRING_H

#include <stddef.h>
#include <stdint.h>

struct needle {
    char *text;
    uint16_t *fallback; /* for each matched length, the longest shorter match that ends there */
    uint16_t size_bytes;
};

/* Copies `text`, of at most ENGINE_STOP_MAX_BYTES. -1 without memory. An empty one never matches.
 */
int needle_init(struct needle *needle, const char *text);
void needle_free(struct needle *needle);

/* Given how many of the needle's bytes end the text so far, how many do after `byte`. It is
 * found when that is size_bytes, and not 0. */
uint16_t needle_advance(const struct needle *needle, uint16_t matched_bytes, char byte);

#endif
