/* Where a conversation's messages and tools lie in its rendered prompt, kept without the text.
 * They are found by their own text, so it works with any template. */
#ifndef SERVER_INFERENCE_PROMPT_MAP_H
#define SERVER_INFERENCE_PROMPT_MAP_H

#include "engine/engine.h"
#include "server/chat/template/conversation.h"
#include "server/records/record.h"

/* Zero-initialised, it knows no place. */
struct prompt_map {
    struct message_place *messages;
    int32_t message_count;
    struct text_span tools; /* with the template's text around them */
    uint32_t known_bytes;   /* beyond it, the search was given up */
    /* Of the prompt up to the end of each message that was found. */
    struct prompt_print *prints;
    size_t print_count;
};

/* Borrows the roles from `conversation`. Free *out in any case. */
int prompt_map_make(const struct conversation *conversation, const struct engine_prompt *prompt,
                    struct prompt_map *out, struct fault *fault);
void prompt_map_free(struct prompt_map *map);

struct prompt_place prompt_map_find(const struct prompt_map *map, uint32_t offset_bytes);
/* Where the user's last message ends, with the system's that follow it at once. 0 if no message
 * follows it, or it was not found. */
uint32_t prompt_map_task_end_bytes(const struct prompt_map *map);

#endif
