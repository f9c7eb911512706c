/* Writes messages one after another, merging and padding them into an order that a template takes.
 */
#ifndef SERVER_CHAT_TEMPLATE_TURNS_H
#define SERVER_CHAT_TEMPLATE_TURNS_H

#include "server/chat/template/json_tree.h"
#include "server/chat/template/quirks.h"

enum role {
    ROLE_NONE,
    ROLE_SYSTEM,
    ROLE_USER,
    ROLE_ASSISTANT,
    ROLE_TOOL
};

/* Paragraphs. A single one is borrowed, not copied. */
struct passage {
    const char *only;
    struct buf joined;
};

/* Set the first three fields and zero the rest. */
struct turns {
    struct tree *tree;
    cJSON *list;
    unsigned quirks;

    enum role role; /* of the latest message; ROLE_TOOL also after one that made calls */
    bool open;      /* the latest message can still grow, and is not yet in `list` */
    bool seen_user;
    const char *name;
    struct passage content, reasoning;
};

/* Whether a message of this role reaches the template as a user's. */
bool turns_as_user(const struct turns *turns, enum role role);
/* Starts a message, or carries on the latest where the two must merge. Not for ROLE_TOOL. */
void turns_begin(struct turns *turns, enum role role, const char *name);
/* `text` may be NULL, and must outlive the tree. */
void passage_add(struct passage *passage, const char *text);
/* Starts a paragraph, for the caller to write. */
struct buf *passage_open(struct passage *passage);

/* Ends the open assistant message, and returns its empty "tool_calls" array. */
cJSON *turns_end_with_calls(struct turns *turns);
/* Adds a tool message of the text in `content`, and returns it. */
cJSON *turns_add_result(struct turns *turns);
void turns_end(struct turns *turns);

#endif
