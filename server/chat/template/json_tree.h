/* Builds a template's variables as a JSON tree that borrows the request's text, and remembers
 * whether any allocation failed. A NULL `name` appends to an array. Names are borrowed too. */
#ifndef SERVER_CHAT_TEMPLATE_JSON_TREE_H
#define SERVER_CHAT_TEMPLATE_JSON_TREE_H

#include "base/json.h"

struct tree {
    bool failed;
};

/* Takes over `item`, and returns it or NULL. A later member hides an earlier one of its name. */
cJSON *tree_put(struct tree *tree, cJSON *parent, const char *name, cJSON *item);
/* The client's text; nothing is added for NULL. */
void tree_borrow_text(struct tree *tree, cJSON *parent, const char *name, const char *text);
/* Our own text, from which a template may build control tokens. */
void tree_borrow_word(struct tree *tree, cJSON *parent, const char *name, const char *word);
void tree_borrow(struct tree *tree, cJSON *parent, const char *name, const cJSON *item);
/* Every member of `object`, which may be NULL. */
void tree_borrow_members(struct tree *tree, cJSON *parent, const cJSON *object);
/* Empties `text`. */
void tree_put_buf(struct tree *tree, cJSON *parent, const char *name, struct buf *text);
/* Appends `item` as compact JSON. */
void tree_print(const cJSON *item, struct buf *out);

#endif
