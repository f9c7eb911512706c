/* The parser's state, shared by its parts. Each step_ function reads from `rest`, which is not
 * empty, and either consumes some of it, changes the state, or sets `waiting`. */
#ifndef SERVER_CHAT_SYNTAX_PARSER_H
#define SERVER_CHAT_SYNTAX_PARSER_H

#include "server/chat/schema/table.h"
#include "server/chat/syntax/description.h"
#include "server/chat/syntax/reader.h"

enum parser_state {
    STATE_CONTENT,
    STATE_JSON_ANSWER, /* constrained by a grammar, so marker text in it is data */
    STATE_REASONING,
    STATE_BETWEEN_CALLS,
    STATE_ENVELOPE, /* holding a call whose name does not come first */
    STATE_LITERAL,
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

/* Arguments that are written as one value in brackets. */
struct literal_scan {
    struct buf closers; /* of the open brackets, innermost last */
    struct buf gap;     /* white space that goes before the next token */
    const char *quote;  /* that ends the open string, or NULL */
    bool raw, in_key;
    bool has_items; /* the innermost bracket has */
    bool has_key;   /* that still lacks its value */
};

struct tagged_scan {
    uint64_t seen; /* of the tool's first properties, by position */
    size_t depth;  /* of tags inside the value that have its own name */
    bool has_arguments, begun, wrapped, is_json;
    bool repeated; /* the call already has this argument, so the value is left out */
};

struct reply_parser {
    const struct reading *reading;
    const struct syntax *syntax;
    const struct reasoning_format *reasoning;
    const struct call_format *calls;
    reply_sink *sink;
    void *owner;

    enum parser_state state;
    struct buf input;
    struct marker_text rest; /* the unread end of `input` */
    bool waiting;            /* a marker is undecided; until more text comes, none matches */
    bool cut_off;            /* known once `rest` is complete */
    bool failed;

    enum reply_part part;
    struct buf output; /* of `part`, not yet sent */
    struct buf space;  /* white space that is dropped if a marker follows */
    bool after_marker;
    bool answered; /* content or a call has begun */
    bool has_content;

    struct buf held; /* an envelope, a key, a value of unknown type, or a call inside reasoning */
    /* Reads a held call inside reasoning, to see whether anything but calls follows. */
    struct reply_parser *trial;
    struct reading trial_reading;
    size_t envelope_at_bytes;
    struct json_scan scan;
    struct json_answer answer;

    const cJSON *parameters;       /* the latest call's schema, or NULL */
    char key[MARKER_WINDOW_BYTES]; /* its latest argument's name */
    unsigned value_types;          /* of enum schema_type: what that argument may be */
    struct literal_scan literal;
    struct tagged_scan tagged;
    struct table tagged_keys; /* that the latest call has sent */
};

void json_scan_byte(struct json_scan *scan, char byte);

/* The next five look ahead, and may set `waiting`. */
/* The byte at `offset_bytes`; 0 at the answer's end, and past the window. */
char parser_peek(struct reply_parser *parser, size_t offset_bytes);
/* The offset of the first byte from there on that is not white space. */
size_t parser_past_space(struct reply_parser *parser, size_t offset_bytes);
/* Whether `marker` is at `offset_bytes` in the rest. */
bool parser_sees(struct reply_parser *parser, const char *marker, size_t offset_bytes,
                 struct marker_found *out);
/* The same, after any white space. */
bool parser_follows(struct reply_parser *parser, size_t offset_bytes, const char *marker);
/* Consumes `marker` if it comes next. */
bool parser_takes(struct reply_parser *parser, const char *marker);

/* Whether the answer ends with the rest, and that is only the start of `marker`. */
bool parser_ends_inside(const struct reply_parser *parser, const char *marker);

void parser_skip(struct reply_parser *parser, size_t size_bytes);
void parser_emit(struct reply_parser *parser, enum reply_part part, const char *text,
                 size_t size_bytes);
/* Content or reasoning, less the white space beside markers. */
void parser_emit_prose(struct reply_parser *parser, enum reply_part part, const char *text,
                       size_t size_bytes);

void step_json_answer(struct reply_parser *parser);
/* Sends what it holds. */
void json_answer_release(struct reply_parser *parser);

/* Whether a call of one of the tools comes next. May set `waiting`, as may the next two. */
bool call_is_next(struct reply_parser *parser, const struct call_starts *starts);
/* Begins a call if one comes next. With `known_only`, it must name one of the tools. */
bool call_begins(struct reply_parser *parser, const struct call_starts *starts, bool known_only);
/* Whether a call's arguments can end at `offset_bytes`, by what follows. */
bool call_ends_at(struct reply_parser *parser, size_t offset_bytes);
/* Whether some of a call's closing markers are there, and then the turn's end or another call. */
bool call_breaks_off_at(struct reply_parser *parser, size_t offset_bytes);
void step_between_calls(struct reply_parser *parser);
void step_envelope(struct reply_parser *parser);
/* Deals with a call that is still open when the answer ends. */
void call_finish(struct reply_parser *parser);

void step_literal(struct reply_parser *parser);
/* Sends the arguments that `text` starts with, in place of any in the rest. */
void literal_read(struct reply_parser *parser, const char *text);
/* Closes whatever is open. */
void literal_close(struct reply_parser *parser);

/* Whether a parameter or the end of the call is next after `offset_bytes`. May set `waiting`. */
bool tags_follow(struct reply_parser *parser, size_t offset_bytes);
void step_between_tags(struct reply_parser *parser);
void step_tagged_value(struct reply_parser *parser);
void tags_finish(struct reply_parser *parser);

#endif
