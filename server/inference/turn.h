/* Gathers blocks and items into the conversation's messages, for the APIs that send one turn in
 * several pieces. */
#ifndef SERVER_INFERENCE_TURN_H
#define SERVER_INFERENCE_TURN_H

#include "server/inference/request.h"

/* Set `request` and `body`, zero the rest, and end with turn_close. */
struct turn {
    struct inference *request;
    const struct fields *body;
    cJSON *message;
    const char *role; /* NULL between messages */
    struct buf text, reasoning;
};

/* Returns the open message if it has this role, and otherwise starts one. Borrows `role`. */
cJSON *turn_enter(struct turn *turn, const char *role);
void turn_close(struct turn *turn);

/* Each adds a paragraph to the message of its role. NULL and "" add none. */
void turn_add_text(struct turn *turn, const char *role, const char *text);
void turn_add_reasoning(struct turn *turn, const char *text);

/* The text of a text block or a plain-text document; NULL for a block of any other kind. */
const char *turn_block_text(const struct fields *block);

/* Adds a tool's message, from the string or blocks in the member `name`. An image or file becomes a
 * note: an agent cannot take a result back, so a refusal would end its session for good. */
void turn_add_result(struct turn *turn, const char *call_id, bool failed,
                     const struct fields *result, const char *name);

#endif
