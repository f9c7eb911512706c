#include "server/chat/template/json_tree.h"

#include "base/json_number.h"

cJSON *tree_put(struct tree *tree, cJSON *parent, const char *name, cJSON *item)
{
    if (name ? cJSON_AddItemToObjectCS(parent, name, item) : cJSON_AddItemToArray(parent, item))
        return item;
    cJSON_Delete(item);
    tree->failed = true;
    return NULL;
}

void tree_borrow_text(struct tree *tree, cJSON *parent, const char *name, const char *text)
{
    if (text)
        tree_put(tree, parent, name, cJSON_CreateStringReference(text));
}

void tree_borrow_word(struct tree *tree, cJSON *parent, const char *name, const char *word)
{
    cJSON *item = tree_put(tree, parent, name, cJSON_CreateStringReference(word));
    if (item)
        item->type = (item->type & ~cJSON_String) | cJSON_Raw;
}

void tree_borrow(struct tree *tree, cJSON *parent, const char *name, const cJSON *item)
{
    cJSON *copy = tree_put(tree, parent, name, cJSON_CreateNull());
    if (!copy)
        return;
    copy->type = item->type | cJSON_IsReference | cJSON_StringIsConst;
    copy->child = item->child;
    copy->valuestring = item->valuestring;
    copy->valuedouble = item->valuedouble;
}

void tree_borrow_members(struct tree *tree, cJSON *parent, const cJSON *object)
{
    for (const cJSON *member = cJSON_IsObject(object) ? object->child : NULL; member;
         member = member->next)
        tree_borrow(tree, parent, member->string, member);
}

void tree_put_buf(struct tree *tree, cJSON *parent, const char *name, struct buf *text)
{
    tree_put(tree, parent, name, text->failed ? NULL : cJSON_CreateString(buf_text(text)));
    buf_free(text);
}

void tree_print(const cJSON *item, struct buf *out)
{
    cJSON *copy = json_copy_to_print(item);
    char *text = cJSON_PrintUnformatted(copy);
    cJSON_Delete(copy);
    out->failed |= !text;
    if (text)
        buf_puts(out, text);
    cJSON_free(text);
}
