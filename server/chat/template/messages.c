#include "server/chat/template/messages.h"

#include <string.h>

#include "base/text.h"
#include "server/chat/template/calls.h"

static enum role role_of(const cJSON *message)
{
    const char *role = json_get_string(message, "role");
    if (!role)
        return ROLE_NONE;
    if (strcmp(role, "system") == 0 || strcmp(role, "developer") == 0)
        return ROLE_SYSTEM;
    if (strcmp(role, "assistant") == 0)
        return ROLE_ASSISTANT;
    return strcmp(role, "tool") == 0 ? ROLE_TOOL : ROLE_USER;
}

static const cJSON *calls_of(const cJSON *message)
{
    const cJSON *calls = json_get(message, "tool_calls");
    return calls && calls->child && role_of(message) == ROLE_ASSISTANT ? calls : NULL;
}

static const cJSON *last_message(const struct conversation *conversation)
{
    return cJSON_GetArrayItem(conversation->messages,
                              cJSON_GetArraySize(conversation->messages) - 1);
}

const cJSON *messages_continued(const struct conversation *conversation)
{
    const cJSON *last = conversation->continue_last ? last_message(conversation) : NULL;
    return role_of(last) == ROLE_ASSISTANT && !calls_of(last) ? last : NULL;
}

/* Adds the quirks that depend on the request. */
static unsigned settle(const struct conversation *conversation, unsigned quirks)
{
    bool uses_tools = conversation->tools;
    bool has_user = false;
    for (const cJSON *message = conversation->messages->child; message; message = message->next) {
        uses_tools |= calls_of(message) != NULL;
        has_user |= role_of(message) == ROLE_USER;
    }
    /* Some templates put the tools into the first message, whoever wrote it. */
    if (uses_tools || !has_user)
        quirks |= QUIRK_USER_FIRST;
    if ((quirks & QUIRK_SYSTEM_FADES) &&
        (uses_tools || role_of(last_message(conversation)) != ROLE_USER))
        quirks |= QUIRK_SYSTEM_AS_USER;
    return quirks;
}

static void add_text(struct turns *turns, const cJSON *message, const char *content)
{
    enum role role = role_of(message);
    turns_begin(turns, role, json_get_string(message, "name"));
    passage_add(&turns->content, content);
    if (role == ROLE_ASSISTANT)
        passage_add(&turns->reasoning, json_get_string(message, "reasoning_content"));
}

static void add_tool_list(struct turns *turns, const cJSON *tools)
{
    turns_begin(turns, ROLE_SYSTEM, NULL);
    struct buf *text = passage_open(&turns->content);
    buf_puts(text, "## Tools\n\nYou may call these tools:");
    for (const cJSON *tool = tools->child; tool; tool = tool->next) {
        buf_putc(text, '\n');
        tree_print(json_get(tool, "function"), text);
    }
}

/* Whether the agent says it, and not the person. */
static bool is_note(const cJSON *message)
{
    if (role_of(message) != ROLE_USER)
        return role_of(message) == ROLE_SYSTEM;
    const char *text = json_get_text(message, "content");
    do {
        text += strspn(text, " \n");
        text = text_starts_with(text, NOTE_OPEN) ? strstr(text, NOTE_CLOSE) : NULL;
        if (!text)
            return false;
        text += strlen(NOTE_CLOSE);
    } while (text[strspn(text, " \n")]);
    return true;
}

/* As a user's turn, a note would end the task: its reasoning would go, or an answer be made up. */
static bool joins_result(const struct turns *turns, const cJSON *message)
{
    return (turns->quirks & (QUIRK_NOTES_IN_RESULTS | QUIRK_ANSWER_RESULTS)) &&
           turns_as_user(turns, role_of(message)) && is_note(message);
}

/* Adds `message` and the tool messages that follow it. Returns the next one. */
static const cJSON *add_group(struct turns *turns, const cJSON *message, const cJSON *continued)
{
    const cJSON *results = message;
    if (role_of(message) != ROLE_TOOL) {
        add_text(turns, message,
                 message == continued ? MESSAGES_CONTINUE_MARK
                                      : json_get_string(message, "content"));
        results = message->next;
    }
    const cJSON *next = results;
    size_t result_count = 0;
    for (; next && role_of(next) == ROLE_TOOL; next = next->next)
        result_count++;
    size_t note_count = 0;
    for (; result_count > 0 && joins_result(turns, next); next = next->next)
        note_count++;
    if (result_count > 0 || calls_of(message))
        calls_add(turns, calls_of(message), results, result_count, note_count);
    return next;
}

void messages_build(struct tree *tree, cJSON *list, const struct conversation *conversation,
                    const cJSON *tools, unsigned quirks)
{
    struct turns turns = {.tree = tree, .list = list, .quirks = settle(conversation, quirks)};
    const cJSON *continued = messages_continued(conversation);
    const cJSON *message = conversation->messages->child;
    for (; message && role_of(message) == ROLE_SYSTEM; message = message->next)
        add_text(&turns, message, json_get_string(message, "content"));
    if (tools && (quirks & QUIRK_TOOLS_AS_TEXT))
        add_tool_list(&turns, tools);
    if (conversation->system_command) {
        turns_begin(&turns, ROLE_SYSTEM, NULL);
        passage_add(&turns.content, conversation->system_command);
    }
    while (message)
        message = add_group(&turns, message, continued);

    bool assistant_last = !continued && role_of(last_message(conversation)) == ROLE_ASSISTANT;
    if (!turns.seen_user || (assistant_last && (quirks & QUIRK_USER_LAST)))
        turns_begin(&turns, ROLE_USER, NULL);
    turns_end(&turns);
}
