/* How a model writes reasoning and tool calls. Every string is a marker (marker.h), is "" where
 * the model writes nothing, and serves both to read an answer and to build its grammar. */
#ifndef SERVER_CHAT_SYNTAX_DESCRIPTION_H
#define SERVER_CHAT_SYNTAX_DESCRIPTION_H

#include "base/arena.h"
#include "base/util.h"
#include "server/chat/syntax/marker.h"
#include "server/chat/syntax/syntax.h"

enum {
    FORMAT_HEADS_MAX = 9,
    FORMAT_NOISE_MAX = 2,
    TRIGGER_MAX_BYTES = 128,
    SYNTAX_CONTROLS_MAX = 64, /* real templates have up to about 20 */
};

struct reasoning_format {
    bool known; /* to the template; any other model may still start with <think> */
    const char *open, *close;
    /* Between `close` and the rest. With it, reasoning may start again after some of the answer. */
    const char *next_message;
    const char *answer_open, *answer_close; /* around an answer that is not a call */
    const char *noise[FORMAT_NOISE_MAX];    /* NULL, or more framing that is never the answer */
};

enum argument_style {
    ARGUMENTS_JSON,
    ARGUMENTS_QUOTED, /* {key:value}, with bare keys */
    ARGUMENTS_PYTHON, /* (key=value) */
    ARGUMENTS_TAGGED, /* a pair of markers around each value */
};

struct parameter_tags {
    /* The tool's schema gives the value's type, unless other values than strings have their own
     * pair. A closing marker may repeat the name. */
    const char *open, *close, *open_json, *close_json;
    const char *separator;
    const char *pad_before, *pad_after;   /* white space that is not part of the value */
    const char *wrap_before, *wrap_after; /* around some strings only, as CDATA is */
    const char *item;                     /* if values nest as tags: the name of a list's items */
    bool json_strings;                    /* strings are not raw text */
};

/* Calls are: section_open, then head, arguments and tail for each with `separator` between them,
 * then section_close. */
struct call_format {
    const char *section_open, *separator, *section_close;
    const char *empty_answer;            /* before section_open, if the answer has no text */
    const char *after_text;              /* before section_open, if the answer has text */
    const char *heads[FORMAT_HEADS_MAX]; /* spellings, the usual one first; the rest are NULL */
    const char *tail;                    /* has the name, if the head has not */
    const char *bare;                    /* a whole call without arguments, if that differs */
    enum argument_style style;
    const char *raw_quote; /* around strings that have no escapes */
    struct parameter_tags tags;
    /* If the name and the arguments are members of a JSON object, their keys. Such an envelope is
     * also understood with its members in another order. */
    const char *name_key, *arguments_key;
    bool arguments_in_string;
    bool unmarked; /* only the start of an answer, naming a known tool, is a call */
    bool single;   /* one call a turn */
};

/* The ways in which a call can start in one place. */
struct call_starts {
    const char *heads[FORMAT_HEADS_MAX];
    const char *bare;
    const char *envelope; /* up to and with the object's brace */
};

struct named_control {
    const char *text;
    bool in_calls;
};

struct syntax {
    struct arena arena; /* holds the strings */
    bool out_of_memory;
    struct reasoning_format reasoning;
    const char *why_no_calls; /* NULL if `calls` is understood */
    struct call_format calls;

    /* Plain text that starts a call wherever it stands. None if calls are unmarked. */
    const char *triggers[FORMAT_HEADS_MAX];
    size_t trigger_count;

    /* From syntax_add_controls. They are dropped from the answer. */
    struct named_control controls[SYNTAX_CONTROLS_MAX];
    size_t control_count;

    /* From syntax_prepare. */
    struct call_starts first_call, call_after_text, next_call;
    const char *tail_start;    /* the tail's first line */
    const char *tail_end;      /* its last tag, which is all that some models write */
    const char *envelope_rest; /* what it has after an envelope */
    const char *section_stop;  /* section_close less its last tag, which may end the turn unseen */
    const char *ending;        /* the tail and section_close */
    const char *continuing;    /* the tail, the separator and a head */
    bool starts_marker[256];   /* by first byte: all other text passes unexamined */
};

/* Knows neither reasoning nor calls. NULL when memory runs out. */
struct syntax *syntax_create(void);
/* Forgets `calls`. */
void syntax_clear_calls(struct syntax *syntax);
/* A string that lives as long as `syntax`; "" once memory has run out. */
const char *syntax_text(struct syntax *syntax, const char *format, ...) PRINTF_LIKE(2, 3);
void syntax_add_controls(struct syntax *syntax, const char *template_source);
/* Call it after any change, before reading with `syntax`. */
void syntax_prepare(struct syntax *syntax);

#endif
