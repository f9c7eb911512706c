/* Writing a call's arguments as JSON, whatever they were written as. */
#ifndef SERVER_CHAT_SYNTAX_VALUES_H
#define SERVER_CHAT_SYNTAX_VALUES_H

#include "server/chat/syntax/parser.h"

void emit_arguments(struct reply_parser *parser, const char *json);
/* As the inside of a JSON string. */
void emit_escaped(struct reply_parser *parser, const char *text, size_t size_bytes);
void emit_string(struct reply_parser *parser, const char *text, size_t size_bytes);
/* As JSON if `text` reads as one of `types` (a Python literal will do), else as a string. */
void emit_typed(struct reply_parser *parser, const char *text, size_t size_bytes, unsigned types);
/* The value of the argument `key`, whose lists and objects are written as more tags. */
void emit_nested(struct reply_parser *parser, const char *text, size_t size_bytes);

/* The position of a property in the latest call's schema, or -1. */
int parameter_position(const struct reply_parser *parser, const char *name, size_t name_bytes);

/* Adds `key` to an object's `keys`. False if it was there, or if memory runs out. */
bool key_is_new(struct reply_parser *parser, struct table *keys, const char *key);

#endif
