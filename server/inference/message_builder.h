/* Gathers blocks and items into the conversation's messages, for the APIs that send one turn in
 * several pieces. */
#ifndef SERVER_INFERENCE_MESSAGE_BUILDER_H
#define SERVER_INFERENCE_MESSAGE_BUILDER_H

#include "server/inference/request.h"

/* Set `request` and `body`, zero the rest, and end with message_builder_close. */
struct message_builder {
    struct inference *request;
    const struct fields *body;
    cJSON *message;
    const char *role; /* NULL between messages */
    struct buf text, reasoning;
};

/* Returns the open message if it has this role, and otherwise starts one. Borrows `role`. */
cJSON *message_builder_enter(struct message_builder *builder, const char *role);
void message_builder_close(struct message_builder *builder);

/* Each adds a paragraph to the message of its role. NULL and "" add none. */
void message_builder_add_text(struct message_builder *builder, const char *role, const char *text);
void message_builder_add_attachment(struct message_builder *builder, const char *role,
                                    const struct fields *block);
void message_builder_add_reasoning(struct message_builder *builder, const char *text);

/* The text of a text block or a plain-text document; NULL for a block of any other kind. */
const char *message_builder_block_text(const struct fields *block);

/* Adds a tool's message, from the string or blocks in the member `name`. A block that is not text
 * is an attachment. */
void message_builder_add_result(struct message_builder *builder, const char *call_id, bool failed,
                                const struct fields *result, const char *name);

#endif
