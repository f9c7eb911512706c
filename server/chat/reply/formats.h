/* How each model family writes reasoning and tool calls. Every string is a marker (marker.h), and
 * serves both to parse an answer and to build its grammar. */
#ifndef SERVER_CHAT_REPLY_FORMATS_H
#define SERVER_CHAT_REPLY_FORMATS_H

#include <stdbool.h>

enum {
    FORMAT_HEADS_MAX = 4,
    FORMAT_NOISE_MAX = 2,
};

struct reasoning_format {
    const char *sign; /* text in the template's source */
    const char *open, *close;
    bool reopens;             /* may start again after some of the answer */
    const char *next_message; /* what comes between `close` and the rest */
    const char *answer_open;  /* comes before an answer that is not a call */
    const char *answer_close;
    const char *noise[FORMAT_NOISE_MAX]; /* more framing that is never part of the answer */
};

enum argument_style {
    ARGUMENTS_JSON,
    ARGUMENTS_TAGGED, /* a pair of tags around each value; strings are raw text */
    ARGUMENTS_GEMMA,  /* JSON with bare keys, and raw strings between GEMMA_QUOTE */
};

#define GEMMA_QUOTE "<|\"|>"

struct parameter_tags {
    const char *open;      /* the tool's schema gives the value's type, unless there is a... */
    const char *open_json; /* ...separate tag for values that are not strings */
    const char *close;
    bool padded; /* one newline on each side of the value is not part of it */
};

/* Calls are: section_open, then head, arguments and tail for each with `separator` between them,
 * then section_close. Any but the first head may be NULL. */
struct call_format {
    const char *signs[2]; /* all are in the template's source */
    const char *section_open, *separator, *section_close;
    const char *heads[FORMAT_HEADS_MAX]; /* spellings, the usual one first */
    const char *tail;
    enum argument_style style;
    struct parameter_tags tags;
    /* The head opens a JSON object with the name and the arguments, and the tail closes it. Such
     * an object is also understood with its members in another order. */
    bool envelope;
    bool unmarked; /* only the start of an answer, naming a known tool, is a call */
    bool single;   /* one call a turn */
};

/* Never NULL: any model may start with <think>. Its sign then is not in the source. */
const struct reasoning_format *reasoning_format_find(const char *template_source);
/* NULL if the template writes calls in no known way. */
const struct call_format *call_format_find(const char *template_source);

#endif
