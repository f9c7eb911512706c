#include "server/chat/template/turns.h"

#include <string.h>

static bool passage_is_empty(const struct passage *passage)
{
    return !passage->only && passage->joined.size_bytes == 0 && !passage->joined.failed;
}

static const char *passage_text(const struct passage *passage)
{
    return passage->only ? passage->only : buf_text(&passage->joined);
}

struct buf *passage_open(struct passage *passage)
{
    if (passage->only)
        buf_puts(&passage->joined, passage->only);
    passage->only = NULL;
    if (passage->joined.size_bytes > 0)
        buf_puts(&passage->joined, "\n\n");
    return &passage->joined;
}

void passage_add(struct passage *passage, const char *text)
{
    if (!text || !*text)
        return;
    if (passage_is_empty(passage))
        passage->only = text;
    else
        buf_puts(passage_open(passage), text);
}

static void passage_clear(struct turns *turns, struct passage *passage)
{
    turns->tree->failed |= passage->joined.failed;
    buf_free(&passage->joined);
    passage->only = NULL;
}

/* Empties the passage. */
static void put_passage(struct turns *turns, cJSON *parent, const char *name,
                        struct passage *passage)
{
    const char *text = passage_text(passage);
    if ((turns->quirks & QUIRK_BREAK_TAGS) && turns->role == ROLE_ASSISTANT) {
        struct buf broken = {0};
        for (; *text; text++) {
            buf_putc(&broken, *text);
            if (text[0] == '<' && text[1] == '|')
                buf_puts(&broken, "\u200b");
        }
        tree_put_buf(turns->tree, parent, name, &broken);
    } else if (passage->only) {
        tree_borrow_text(turns->tree, parent, name, text);
    } else {
        tree_put_buf(turns->tree, parent, name, &passage->joined);
    }
    passage_clear(turns, passage);
}

static cJSON *new_message(struct turns *turns)
{
    static const char *const names[] = {[ROLE_SYSTEM] = "system",
                                        [ROLE_USER] = "user",
                                        [ROLE_ASSISTANT] = "assistant",
                                        [ROLE_TOOL] = "tool"};
    cJSON *message = tree_put(turns->tree, turns->list, NULL, cJSON_CreateObject());
    tree_borrow_word(turns->tree, message, "role", names[turns->role]);
    return message;
}

static void add_part(struct turns *turns, cJSON *parts, const char *type, struct passage *passage)
{
    cJSON *part = tree_put(turns->tree, parts, NULL, cJSON_CreateObject());
    tree_borrow_word(turns->tree, part, "type", type);
    put_passage(turns, part, type, passage);
}

static void write_content(struct turns *turns, cJSON *message)
{
    bool thinks = (turns->quirks & QUIRK_THINKING_PART) && !passage_is_empty(&turns->reasoning);
    if (!thinks && !(turns->quirks & QUIRK_TYPED_PARTS)) {
        put_passage(turns, message, "content", &turns->content);
        return;
    }
    cJSON *parts = tree_put(turns->tree, message, "content", cJSON_CreateArray());
    if (thinks)
        add_part(turns, parts, "thinking", &turns->reasoning);
    if (!thinks || !passage_is_empty(&turns->content))
        add_part(turns, parts, "text", &turns->content);
}

static cJSON *write_message(struct turns *turns, bool with_calls)
{
    unsigned quirks = turns->quirks;
    cJSON *message = new_message(turns);
    if ((quirks & QUIRK_FILL_EMPTY) && !with_calls && passage_is_empty(&turns->content))
        passage_add(&turns->content, " ");
    write_content(turns, message);
    tree_borrow_text(turns->tree, message, "name", turns->name);
    const char *field = quirks & QUIRK_THINKING_FIELD ? "thinking" : "reasoning_content";
    if (!passage_is_empty(&turns->reasoning) ||
        (turns->role == ROLE_ASSISTANT && (quirks & QUIRK_ALWAYS_REASONING)))
        put_passage(turns, message, quirks & QUIRK_REASONING_FIELD ? "reasoning" : field,
                    &turns->reasoning);
    turns->name = NULL;
    turns->open = false;
    return message;
}

void turns_end(struct turns *turns)
{
    if (turns->open)
        write_message(turns, false);
}

static bool is_at_start(const struct turns *turns)
{
    return !turns->seen_user && turns->role <= ROLE_SYSTEM;
}

bool turns_as_user(const struct turns *turns, enum role role)
{
    unsigned moves = QUIRK_SYSTEM_AS_USER | (is_at_start(turns) ? 0 : QUIRK_LATE_SYSTEM_AS_USER);
    return role == ROLE_USER || (role == ROLE_SYSTEM && (turns->quirks & moves));
}

void turns_begin(struct turns *turns, enum role role, const char *name)
{
    unsigned quirks = turns->quirks;
    bool at_start = is_at_start(turns);
    if (turns_as_user(turns, role))
        role = ROLE_USER;
    if (role == turns->role && turns->open && (role != ROLE_USER || (quirks & QUIRK_MERGE_USERS)))
        return;
    if (role == ROLE_ASSISTANT && at_start && (quirks & QUIRK_USER_FIRST))
        turns_begin(turns, ROLE_USER, NULL);
    if (role == ROLE_USER && turns->role == ROLE_TOOL && (quirks & QUIRK_ANSWER_RESULTS))
        turns_begin(turns, ROLE_ASSISTANT, NULL);
    turns_end(turns);
    turns->role = role;
    turns->name = name;
    turns->open = true;
    turns->seen_user |= role == ROLE_USER;
}

cJSON *turns_end_with_calls(struct turns *turns)
{
    if ((turns->quirks & QUIRK_TEXT_AS_REASONING) && !passage_is_empty(&turns->reasoning) &&
        !passage_is_empty(&turns->content)) {
        buf_puts(passage_open(&turns->reasoning), passage_text(&turns->content));
        passage_clear(turns, &turns->content);
    }
    bool null_content = turns->quirks & QUIRK_NULL_CONTENT;
    if (null_content && !passage_is_empty(&turns->content))
        write_message(turns, false);
    cJSON *message = write_message(turns, true);
    if (null_content)
        tree_put(turns->tree, message, "content", cJSON_CreateNull());
    turns->role = ROLE_TOOL;
    return tree_put(turns->tree, message, "tool_calls", cJSON_CreateArray());
}

cJSON *turns_add_result(struct turns *turns)
{
    return write_message(turns, false);
}
