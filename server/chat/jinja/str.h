/* Strings that remember which of their bytes the client wrote. Positions are in bytes. */
#ifndef SERVER_CHAT_JINJA_STR_H
#define SERVER_CHAT_JINJA_STR_H

#include <unitypes.h>

#include "server/chat/jinja/value.h"

#define STR_NOWHERE SIZE_MAX
/* For "%.*s" in a message. */
#define STR_ARGS(str) (int)MIN((str)->size_bytes, 900), (str)->data

/* ---- str.c ---- */

struct str *str_new(struct vm *vm);
/* `text` must outlive the vm. */
struct str *str_borrow(struct vm *vm, const char *text);
struct str *str_view(struct vm *vm, const struct str *str, size_t start, size_t end);
/* A view of all of `str` with its markup flag set as given. */
struct str *str_marked(struct vm *vm, const struct str *str, bool markup);

void str_add_part(struct vm *vm, struct str *out, const struct str *from, size_t start, size_t end);
void str_add(struct vm *vm, struct str *out, const struct str *from);
void str_add_bytes(struct vm *vm, struct str *out, const void *data, size_t size_bytes,
                   bool from_client);
void str_add_char(struct vm *vm, struct str *out, ucs4_t code, bool from_client);
void str_puts(struct vm *vm, struct str *out, const char *text);
void str_repeat(struct vm *vm, struct str *out, const struct str *piece, int64_t count);

bool str_from_client(const struct str *str, size_t at);
bool str_is(const struct str *str, const char *text);
bool str_has_at(struct vm *vm, const struct str *str, size_t at, const struct str *part);
size_t str_find(struct vm *vm, const struct str *str, size_t from, const struct str *part);
/* The last match that ends by `end`. */
size_t str_find_last(struct vm *vm, const struct str *str, size_t end, const struct str *part);

/* The character after or before *at, which moves past it. */
ucs4_t str_next(const struct str *str, size_t *at);
ucs4_t str_previous(const struct str *str, size_t *at);
size_t str_length(struct vm *vm, struct str *str);
/* Where character `index` starts. `index` is at most the length. */
size_t str_offset(struct vm *vm, struct str *str, size_t index);

/* ---- str_edit.c: Python's string operations ---- */

enum str_side {
    STR_LEFT = 1,
    STR_RIGHT = 2,
    STR_BOTH = 3
};
enum str_case {
    STR_LOWER,
    STR_UPPER
};

bool str_char_is_space(ucs4_t code);
/* `chars` is a string, or unset for white space. */
struct str *str_strip(struct vm *vm, const struct str *str, struct value chars, enum str_side side);
/* Cuts at most `limit` times (negative: no limit), starting from `side`. */
struct seq *str_split(struct vm *vm, const struct str *str, struct value separator, int64_t limit,
                      enum str_side side);
struct seq *str_lines(struct vm *vm, const struct str *str, bool keep_ends);
struct str *str_replace(struct vm *vm, const struct str *str, const struct str *old,
                        const struct str *with, int64_t limit);
struct str *str_recase(struct vm *vm, const struct str *str, enum str_case target);
/* Has cased characters, and all in that case. */
bool str_has_case(struct vm *vm, const struct str *str, enum str_case wanted);
/* Lower case, but for the first character and each one after a character that `ends_word`. */
struct str *str_title(struct vm *vm, const struct str *str, bool (*ends_word)(ucs4_t));
/* `align` is '<', '>' or '^' as in a format, or 'c' for str.center's rounding. */
struct str *str_pad(struct vm *vm, struct str *str, int64_t width, const struct str *fill,
                    char align);

/* ---- print.c ---- */

/* Python's str() and repr(). */
struct str *print_str(struct vm *vm, struct value value);
void print_repr(struct vm *vm, struct str *out, struct value value);
/* Escapes HTML, unless `str` is markup already. */
struct str *print_escaped(struct vm *vm, struct str *str);

/* Writes what stands for `code` and returns true, or returns false to keep it. */
typedef bool print_escape(ucs4_t code, char out[static 16]);
void print_with_escapes(struct vm *vm, struct str *out, const struct str *str,
                        print_escape *escape);

/* ---- format.c ---- */

struct str *format_percent(struct vm *vm, const struct str *format, struct value values);
struct str *format_braces(struct vm *vm, const struct str *format, const struct seq *values,
                          const struct dict *named);

#endif
