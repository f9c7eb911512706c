/* A chat request in the one shape that every API dialect translates to. The server owns and has
 * checked all of it; the chat code only borrows it. */
#ifndef SERVER_CHAT_TEMPLATE_CONVERSATION_H
#define SERVER_CHAT_TEMPLATE_CONVERSATION_H

#include "base/json.h"

enum tool_choice {
    TOOL_CHOICE_AUTO,
    TOOL_CHOICE_NONE,
    TOOL_CHOICE_REQUIRED,
    TOOL_CHOICE_NAMED
};

enum answer_format {
    ANSWER_TEXT,
    ANSWER_JSON_OBJECT,
    ANSWER_JSON_SCHEMA
};

struct conversation {
    /* A non-empty array, in the client's order. Each has "role" (system, developer, user,
     * assistant or tool) and a string "content". Optional strings: "name", "reasoning_content",
     * "tool_call_id". Optional "tool_calls":
     * [{"id", "type": "function", "function": {"name", "arguments": a string, usually JSON}}]. */
    const cJSON *messages;
    /* NULL, or a non-empty [{"type": "function", "function": {"name", "description"?,
     * "parameters"?, "strict"?}}]. */
    const cJSON *tools;
    enum tool_choice tool_choice;
    const char *tool_name; /* TOOL_CHOICE_NAMED; it is one of `tools` */
    bool parallel_tool_calls;

    enum answer_format format;
    const cJSON *schema; /* ANSWER_JSON_SCHEMA */
    bool schema_strict;

    const cJSON *template_kwargs; /* NULL, or an object: the model's own, then the request's */
    const char *reasoning_effort; /* or NULL; "none" turns thinking off */
    bool must_think;              /* even if template_kwargs turn that off */
    bool limits_thinking;         /* to thinking_tokens */
    int32_t thinking_tokens;
    const char *system_command; /* NULL, or a template's own word, to end the system message */
    bool continue_last;         /* the answer continues the last, assistant, message */
    bool no_cue; /* the prompt ends before the assistant's turn opens; only to be shown */
};

#endif
