/* Text for people: colour and a width on a terminal, and neither in a pipe. All text passes through
 * text_flatten, so it may come from anywhere. */
#ifndef CTL_CLI_SCREEN_H
#define CTL_CLI_SCREEN_H

#include <stdint.h>

#include "base/buf.h"

enum style {
    STYLE_PLAIN,
    STYLE_BOLD,
    STYLE_DIM,
    STYLE_RED,
    STYLE_GREEN,
    STYLE_YELLOW,
    STYLE_BLUE,
    STYLE_CYAN,
};

enum {
    PHRASE_BYTES = 2048,
    TABLE_COLUMNS_MAX = 12,
};

struct screen {
    FILE *stream;
    bool terminal; /* that can move its cursor */
    bool coloured;
    int width;  /* INT_MAX where there is no limit */
    int column; /* of the cursor */
    int indent; /* of a wrapped line */
};

struct screen screen_open(FILE *stream);

/* Prints a piece that is never broken. */
void screen_put(struct screen *screen, enum style style, const char *format, ...) PRINTF_LIKE(3, 4);
/* Prints words, and wraps between them. */
void screen_words(struct screen *screen, enum style style, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* Prints `gap` spaces, or wraps if `width` more columns would not fit after them. */
void screen_make_room(struct screen *screen, int gap, int width);
void screen_pad_to(struct screen *screen, int column);
/* Also ends the indent. */
void screen_end_line(struct screen *screen);

int screen_text_width(const char *text);

struct column {
    const char *heading;
    bool right_aligned;
};

/* Fill the first two fields and zero the rest. */
struct columns {
    const struct column *columns; /* the most important first */
    size_t column_count;
    struct buf cells; /* each a style's byte and a string */
    size_t cell_count;
    int widths[TABLE_COLUMNS_MAX];
};

/* Adds the next cell, row by row. */
void columns_add(struct columns *table, enum style style, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* Prints and frees it. Empty columns are left out, and so are those past the second that do not
 * fit. False if memory ran out. */
bool columns_print(struct columns *table, struct screen *screen);

#endif
