/* What a model's answer must look like, and splitting it into reasoning, text and tool calls. */
#ifndef SERVER_CHAT_REPLY_REPLY_H
#define SERVER_CHAT_REPLY_REPLY_H

#include "server/chat/syntax/reader.h"
#include "server/chat/template/conversation.h"

/* For one request. Borrows the conversation. */
struct reply_rules;

/* Follows the syntax learnt from the template; `prompt` is the rendered text, whose end says
 * whether reasoning has already begun. FAULT_INVALID for tools where calls are not understood, or a
 * schema that cannot be enforced. */
struct reply_rules *reply_rules_create(const char *template_source, const char *prompt,
                                       const struct conversation *conversation,
                                       struct fault *fault);
void reply_rules_free(struct reply_rules *rules);

/* The fields of the same names in struct engine_job. Valid while the rules are. */
struct reply_constraint {
    const char *grammar;
    const char *grammar_after;
    bool show_control;
    /* As in struct engine_reasoning. NULL where the answer can have no reasoning. */
    const char *reasoning_open, *reasoning_close, *next_message, *answer_open;
    bool reasoning_begun;
};

struct reply_constraint reply_rules_constraint(const struct reply_rules *rules);

/* Borrows the rules. NULL when memory runs out. */
struct reply_parser *reply_parser_create(const struct reply_rules *rules, reply_sink *sink,
                                         void *owner);

#endif
