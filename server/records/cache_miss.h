/* Why a prompt was computed although some of it might have been cached, and the words for that. */
#ifndef SERVER_RECORDS_CACHE_MISS_H
#define SERVER_RECORDS_CACHE_MISS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    REQUEST_ID_BYTES = 25
};

enum miss_cause {
    MISS_NONE,
    MISS_EMPTY,   /* the model had nothing cached */
    MISS_CHANGED, /* the prompt differs from the nearest one */
    MISS_EVICTED, /* what it goes on from has left the cache */
    MISS_NO_RESUME_POINT,
    MISS_CAUSE_COUNT
};

enum prompt_part {
    PROMPT_PART_UNKNOWN,
    PROMPT_PART_MESSAGE,
    PROMPT_PART_TEMPLATE, /* the template's own text, before a message or after the last */
    PROMPT_PART_TOOLS,
    PROMPT_PART_COUNT
};

struct prompt_place {
    enum prompt_part part;
    int32_t message, message_count; /* `message` counts from 1, and is 0 for none */
    char role[12];
    int32_t offset_bytes; /* in that message's content, or -1 */
};

struct cache_miss {
    enum miss_cause cause;
    struct prompt_place place;         /* where it stops being like the nearest prompt */
    int32_t shared_tokens;             /* up to there, or -1 if that is withheld */
    int32_t cached_tokens;             /* of those, what the model could resume from */
    bool on_disk;                      /* the nearest one is a saved conversation */
    char earlier_id[REQUEST_ID_BYTES]; /* MISS_EVICTED: the request that it goes on from, or "" */
};

/* Fewer tokens than this between a resume point and the end of the shared part are usual. */
enum {
    MISS_RESUME_LEAST_TOKENS = 64
};

/* Takes out what would let a caller find another's prompt token by token, as far as its own count
 * of cached tokens does not tell that already. */
void cache_miss_blur(struct cache_miss *miss);

/* NULL for MISS_NONE and PROMPT_PART_UNKNOWN. */
const char *miss_cause_name(enum miss_cause cause);
const char *prompt_part_name(enum prompt_part part);

struct miss_text {
    char text[256];
};

/* One clause, as the log, the page and roomctl all show it. "" for MISS_NONE. */
struct miss_text cache_miss_explain(const struct cache_miss *miss);

#endif
