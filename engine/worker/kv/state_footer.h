/* The end of a saved conversation's file, which says where its sections are. Every version ends
 * with the magic and its number. */
#ifndef ENGINE_WORKER_KV_STATE_FOOTER_H
#define ENGINE_WORKER_KV_STATE_FOOTER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    STATE_FILE_CHECKPOINTS_MAX = 4
};

/* In the file's order. */
enum state_file_section {
    STATE_FILE_STATE,
    STATE_FILE_CHECKPOINTS, /* one section each, which is empty for none */
    STATE_FILE_TOKENS = STATE_FILE_CHECKPOINTS + STATE_FILE_CHECKPOINTS_MAX,
    STATE_FILE_SPANS,
    STATE_FILE_FOLLOWER, /* libllama's state of a prediction head, or empty */
    STATE_FILE_SECTION_COUNT
};

struct state_file_footer {
    uint64_t key, namespace_id;
    int64_t section_bytes[STATE_FILE_SECTION_COUNT];
    int32_t checkpoint_counts[STATE_FILE_CHECKPOINTS_MAX]; /* the latest first; 0 for none */
    int32_t anchors[STATE_FILE_CHECKPOINTS_MAX];           /* 1 for those that are */
    int32_t token_count, prompt_count;
    uint64_t body_hash;
    uint64_t footer_hash; /* of the fields above */
    char magic[12];
    uint32_t version;
};

/* With STATE_FILE_SECTION_COUNT, that of the footer itself. */
int64_t state_footer_offset(const struct state_file_footer *footer, size_t section);
/* Sets the last three fields, once the others are final. */
void state_footer_seal(struct state_file_footer *footer);
/* Whether it is of this version and key, undamaged, and describes the `body_bytes` before it. Its
 * run then fits the arrays of a slot that has room for `token_count`. */
bool state_footer_is_sound(const struct state_file_footer *footer, uint64_t key,
                           int64_t body_bytes);

#endif
