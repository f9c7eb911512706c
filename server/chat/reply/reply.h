/* What a model's answer must look like, and splitting it into reasoning, text and tool calls. */
#ifndef SERVER_CHAT_REPLY_REPLY_H
#define SERVER_CHAT_REPLY_REPLY_H

#include "server/chat/template/conversation.h"

/* For one request. Borrows the conversation. */
struct reply_rules;

/* Picks the model's format from its template's source; `prompt` is the rendered text, whose end
 * says whether reasoning has already begun. FAULT_INVALID for tools on an unknown format, or a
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
};

struct reply_constraint reply_rules_constraint(const struct reply_rules *rules);

enum reply_part {
    REPLY_REASONING,
    REPLY_CONTENT,
    REPLY_CALL_NAME,      /* starts the next call, with its whole name */
    REPLY_CALL_ARGUMENTS, /* pieces of the latest call's JSON object */
};

/* `text` is whole UTF-8 characters, NUL-terminated, not empty, and valid during the call. */
typedef void reply_sink(void *owner, enum reply_part part, const char *text, size_t size_bytes);

/* For one choice. Linear in its input, and the joined parts do not depend on how that is split. */
struct reply_parser;

struct reply_parser *reply_parser_create(const struct reply_rules *rules, reply_sink *sink,
                                         void *owner);
/* Takes whole UTF-8 characters. Both return -1 only when memory runs out. */
int reply_parser_feed(struct reply_parser *parser, const char *text, size_t size_bytes);
/* Flushes what was held back. */
int reply_parser_finish(struct reply_parser *parser);
void reply_parser_free(struct reply_parser *parser);

#endif
