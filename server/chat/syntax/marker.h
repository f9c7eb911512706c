/* Matching a format's markers against text that may still be arriving.
 *
 * A marker is written as the model's template writes it. When it is matched, its white space is
 * optional, and the text may have more. White space after its last character is left unread. */
#ifndef SERVER_CHAT_SYNTAX_MARKER_H
#define SERVER_CHAT_SYNTAX_MARKER_H

#include <stdbool.h>
#include <stddef.h>

#define MARKER_NAME "\001" /* a tool's or a parameter's name */
#define MARKER_SKIP "\002" /* a little text of no interest, such as a call's id */
/* Ends a marker after its name. The bytes behind it also end the name, and are left unread. */
#define MARKER_UNTIL "\003"
#define MARKER_SPACE " \t\r\n"

/* No match is longer, which bounds both the text held back and the work for each byte. */
enum {
    MARKER_WINDOW_BYTES = 512
};

enum match {
    MATCH_NO,
    MATCH_YES,
    MATCH_UNDECIDED, /* only more text can tell */
};

struct marker_text {
    const char *data;
    size_t size_bytes;
    bool complete; /* nothing follows */
};

struct marker_found {
    size_t size_bytes;
    const char *name;
    size_t name_bytes; /* of the last, if the marker has several */
};

bool marker_is_space(char byte);

/* Whether `text` starts with `marker`. A NULL or blank marker never matches. */
enum match marker_match(const char *marker, struct marker_text text, struct marker_found *out);

/* Where the tag that ends `marker` starts; its end if there is none. */
const char *marker_last_tag(const char *marker);

/* Whether MARKER_NAME in `marker` would read all of `name` back. */
bool marker_holds_name(const char *marker, const char *name);

#endif
