#include "ctl/cli/screen.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <uniwidth.h>

#include "base/text.h"

enum {
    USUAL_WIDTH = 80,
    COLUMN_GAP = 2,
    COLUMNS_KEPT = 2,
};

#define FORMAT_PHRASE(phrase, format)                                                              \
    do {                                                                                           \
        va_list args;                                                                              \
        va_start(args, format);                                                                    \
        (void)vsnprintf(phrase, sizeof(phrase), format, args);                                     \
        va_end(args);                                                                              \
        text_flatten(phrase);                                                                      \
    } while (0)

struct screen screen_open(FILE *stream)
{
    struct screen screen = {.stream = stream, .width = INT_MAX};
    struct winsize size;
    if (ioctl(fileno(stream), TIOCGWINSZ, &size) < 0)
        return screen;
    const char *kind = getenv("TERM");
    const char *no_colour = getenv("NO_COLOR");
    screen.width = size.ws_col ? size.ws_col : USUAL_WIDTH;
    screen.terminal = !kind || strcmp(kind, "dumb") != 0;
    screen.coloured = screen.terminal && !(no_colour && no_colour[0]);
    return screen;
}

int screen_text_width(const char *text)
{
    return u8_strwidth((const uint8_t *)text, "UTF-8");
}

static void put(struct screen *screen, enum style style, const char *text)
{
    static const int codes[] = {
        [STYLE_BOLD] = 1,    [STYLE_DIM] = 2,   [STYLE_RED] = 31, [STYLE_GREEN] = 32,
        [STYLE_YELLOW] = 33, [STYLE_BLUE] = 34, [STYLE_CYAN] = 36};
    if (screen->coloured && style != STYLE_PLAIN)
        fprintf(screen->stream, "\033[%dm%s\033[0m", codes[style], text);
    else
        fputs(text, screen->stream);
    screen->column += screen_text_width(text);
}

void screen_put(struct screen *screen, enum style style, const char *format, ...)
{
    char phrase[PHRASE_BYTES];
    FORMAT_PHRASE(phrase, format);
    put(screen, style, phrase);
}

void screen_pad_to(struct screen *screen, int column)
{
    for (; screen->column < column; screen->column++)
        fputc(' ', screen->stream);
}

void screen_make_room(struct screen *screen, int gap, int width)
{
    if (screen->column > screen->indent && screen->column + gap + width > screen->width) {
        fputc('\n', screen->stream);
        screen->column = 0;
    }
    screen_pad_to(screen, screen->column > screen->indent ? screen->column + gap : screen->indent);
}

void screen_words(struct screen *screen, enum style style, const char *format, ...)
{
    char phrase[PHRASE_BYTES];
    FORMAT_PHRASE(phrase, format);
    for (char *rest = phrase; rest;) {
        const char *word = strsep(&rest, " ");
        if (!word[0])
            continue;
        screen_make_room(screen, 1, screen_text_width(word));
        put(screen, style, word);
    }
}

void screen_end_line(struct screen *screen)
{
    fputc('\n', screen->stream);
    screen->column = screen->indent = 0;
}

void columns_add(struct columns *table, enum style style, const char *format, ...)
{
    char phrase[PHRASE_BYTES];
    FORMAT_PHRASE(phrase, format);
    int *width = &table->widths[table->cell_count++ % table->column_count];
    *width = MAX(*width, screen_text_width(phrase));
    buf_putc(&table->cells, (char)style);
    buf_add(&table->cells, phrase, strlen(phrase) + 1);
}

/* Sets each column's start, and gives those that are left out a width of 0. */
static void lay_out(struct columns *table, int screen_width, int *out_starts)
{
    int start = 0;
    for (size_t i = 0; i < table->column_count; i++) {
        int width = MAX(table->widths[i], screen_text_width(table->columns[i].heading));
        bool shown = table->widths[i] && (i < COLUMNS_KEPT || start + width <= screen_width);
        table->widths[i] = shown ? width : 0;
        out_starts[i] = start;
        start += shown ? width + COLUMN_GAP : 0;
    }
}

bool columns_print(struct columns *table, struct screen *screen)
{
    int starts[TABLE_COLUMNS_MAX];
    lay_out(table, screen->width, starts);
    bool whole = !table->cells.failed;
    const char *cell = table->cells.data;
    size_t count = whole && cell ? table->column_count + table->cell_count : 0;
    for (size_t n = 0; n < count; n++) {
        size_t i = n % table->column_count;
        enum style style = STYLE_DIM;
        const char *text = table->columns[i].heading;
        if (n >= table->column_count) {
            style = (enum style)cell[0];
            text = cell + 1;
            cell = text + strlen(text) + 1;
        }
        if (table->widths[i] && text[0]) {
            int slack = table->widths[i] - screen_text_width(text);
            screen_pad_to(screen, starts[i] + (table->columns[i].right_aligned ? slack : 0));
            put(screen, style, text);
        }
        if (i + 1 == table->column_count)
            screen_end_line(screen);
    }
    buf_free(&table->cells);
    return whole;
}
