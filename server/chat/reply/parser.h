/* The parser's state, shared by its parts. Each step_ function reads from `rest`, which is not
 * empty, and either consumes some of it, changes the state, or sets `waiting`. */
#ifndef SERVER_CHAT_REPLY_PARSER_H
#define SERVER_CHAT_REPLY_PARSER_H

#include "server/chat/reply/marker.h"
#include "server/chat/reply/rules.h"
#include "server/chat/schema/table.h"

enum parser_state {
    STATE_CONTENT,
    STATE_JSON_ANSWER, /* constrained by a grammar, so marker text in it is data */
    STATE_REASONING,
    STATE_BETWEEN_CALLS,
    STATE_ENVELOPE, /* holding a call whose name does not come first */
    STATE_JSON_ARGUMENTS,
    STATE_GEMMA_ARGUMENTS,
    STATE_BETWEEN_TAGS,
    STATE_TAGGED_VALUE,
};

struct json_scan {
    size_t depth;
    bool in_string, escaped;
};

struct json_answer {
    struct buf nesting; /* a size_t for each open bracket */
    struct table keys;  /* of every object, with its number */
    size_t object_count;
    size_t dropping_depth; /* of the object whose member is being left out, or 0 */
    bool before_key;
};

struct reply_parser {
    const struct reply_rules *rules;
    reply_sink *sink;
    void *owner;

    enum parser_state state;
    struct buf input;
    struct marker_text rest; /* the unread end of `input` */
    bool waiting;            /* a marker is undecided; until more text comes, none matches */
    bool failed;

    enum reply_part part;
    struct buf output; /* of `part`, not yet sent */
    struct buf space;  /* white space that is dropped if a marker follows */
    bool after_marker;
    bool answered; /* content or a call has begun */
    bool has_content;

    struct buf held; /* an envelope, a key, a value of unknown type, or a bare word */
    size_t envelope_at_bytes;
    struct json_scan scan;
    struct json_answer answer;
    const cJSON *parameters; /* the latest call's schema, or NULL */
    bool has_arguments;
    bool value_begun;
    unsigned value_types; /* of enum schema_type */
};

void json_scan_byte(struct json_scan *scan, char byte);

/* Whether `marker` is at `offset_bytes` in the rest. May set `waiting`. */
bool parser_sees(struct reply_parser *parser, const char *marker, size_t offset_bytes,
                 struct marker_found *out);
/* Consumes `marker` if it comes next. May set `waiting`. */
bool parser_takes(struct reply_parser *parser, const char *marker);
void parser_skip(struct reply_parser *parser, size_t size_bytes);
void parser_emit(struct reply_parser *parser, enum reply_part part, const char *text,
                 size_t size_bytes);
/* Content or reasoning, less the white space beside markers. */
void parser_emit_prose(struct reply_parser *parser, enum reply_part part, const char *text,
                       size_t size_bytes);

void step_json_answer(struct reply_parser *parser);
/* Sends what it holds. */
void json_answer_release(struct reply_parser *parser);

/* Begins a call if one comes next. May set `waiting`. */
bool call_begins(struct reply_parser *parser, const struct call_starts *starts);
/* Whether `marker` is next after `offset_bytes` and some white space. May set `waiting`. */
bool call_follows(struct reply_parser *parser, size_t offset_bytes, const char *marker);
/* Whether a parameter or the end of the call is next after `offset_bytes`. May set `waiting`. */
bool tags_follow(struct reply_parser *parser, size_t offset_bytes);
void step_between_calls(struct reply_parser *parser);
void step_envelope(struct reply_parser *parser);
void step_json_arguments(struct reply_parser *parser);
void step_gemma_arguments(struct reply_parser *parser);
void step_between_tags(struct reply_parser *parser);
void step_tagged_value(struct reply_parser *parser);
/* Sends what a call that was cut off still holds. */
void call_cut_off(struct reply_parser *parser);

void emit_arguments(struct reply_parser *parser, const char *json);
/* As the inside of a JSON string. */
void emit_escaped(struct reply_parser *parser, const char *text, size_t size_bytes);

#endif
