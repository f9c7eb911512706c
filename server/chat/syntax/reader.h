/* Splitting an answer into reasoning, text and tool calls while it arrives. */
#ifndef SERVER_CHAT_SYNTAX_READER_H
#define SERVER_CHAT_SYNTAX_READER_H

#include "base/json.h"
#include "server/chat/syntax/syntax.h"

/* How to read the answers to one request. Borrows all that it points to. */
struct reading {
    const struct syntax *syntax;
    const struct reasoning_format *reasoning; /* the syntax's, or this request's variant of it */
    const cJSON *tools;                       /* NULL when nothing is a call */
    bool reasoning_open;                      /* the prompt ends inside reasoning */
    bool continues;                           /* the prompt ends inside a message's text */
    bool json_answer;
    bool drops_controls; /* the text shows control tokens, which are no part of the answer */
};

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

/* Borrows `reading`. NULL when memory runs out. */
struct reply_parser *reply_parser_open(const struct reading *reading, reply_sink *sink,
                                       void *owner);
/* Takes whole UTF-8 characters. Both return -1 only when memory runs out. */
int reply_parser_feed(struct reply_parser *parser, const char *text, size_t size_bytes);
/* Flushes what was held back. Every call's arguments are then JSON, unless the answer was `cut_off`
 * inside them, rather than ended by the model. */
int reply_parser_finish(struct reply_parser *parser, bool cut_off);
void reply_parser_free(struct reply_parser *parser);

#endif
