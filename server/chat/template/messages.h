/* The `messages` variable. */
#ifndef SERVER_CHAT_TEMPLATE_MESSAGES_H
#define SERVER_CHAT_TEMPLATE_MESSAGES_H

#include "server/chat/template/conversation.h"
#include "server/chat/template/json_tree.h"

/* Stands for the text of a message that is to be continued: templates trim and split that text,
 * so the prompt is cut here and the text appended. U+FDD0 is reserved for such private use. */
#define MESSAGES_CONTINUE_MARK "\xef\xb7\x90here\xef\xb7\x90"

/* What agents put around their own notes, where those must travel as a user's text. */
#define NOTE_OPEN "<system-reminder>"
#define NOTE_CLOSE "</system-reminder>"

/* The message that the answer continues, or NULL. */
const cJSON *messages_continued(const struct conversation *conversation);

/* Fills `list`. `tools` are those on offer, or NULL. */
void messages_build(struct tree *tree, cJSON *list, const struct conversation *conversation,
                    const cJSON *tools, unsigned quirks);

#endif
