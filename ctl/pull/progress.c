#include "ctl/pull/progress.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/units.h"

enum {
    REDRAW_MS = 200,
    NEW_LINE_MS = 30000,
    BAR_MAX_WIDTH = 30,
};

void progress_begin(struct progress *progress, int64_t done_bytes, int64_t total_bytes)
{
    *progress = (struct progress){screen_open(stderr), done_bytes, total_bytes,
                                  .started_ms = clock_now_ms()};
    progress->due_ms = progress->started_ms + (progress->screen.terminal ? REDRAW_MS : NEW_LINE_MS);
}

void progress_end(struct progress *progress)
{
    if (progress->screen.column)
        fputs("\r\033[K", stderr);
    progress->screen.column = 0;
}

/* Never fills the line: a wrapped one could not be redrawn. */
static void draw(struct progress *progress, int64_t done_bytes, const char *text)
{
    struct screen *screen = &progress->screen;
    int width = MIN(screen->width - (int)strlen(text) - 2, BAR_MAX_WIDTH);
    progress_end(progress);
    for (int i = 0; i < width; i++)
        screen_put(screen, STYLE_PLAIN, "%s",
                   i * progress->total_bytes < done_bytes * width ? "█" : "·");
    screen_put(screen, STYLE_PLAIN, " %.*s", MAX(screen->width - 2, 0), text);
}

void progress_show(struct progress *progress, int64_t done_bytes)
{
    int64_t now_ms = clock_now_ms();
    progress->first_bytes = MIN(progress->first_bytes, done_bytes);
    if (now_ms < progress->due_ms)
        return;
    progress->due_ms = now_ms + (progress->screen.terminal ? REDRAW_MS : NEW_LINE_MS);
    int64_t bytes_per_s =
        MAX((done_bytes - progress->first_bytes) * 1000 / (now_ms - progress->started_ms), 1);
    int64_t left_s = (progress->total_bytes - done_bytes) / bytes_per_s;
    char text[160];
    (void)snprintf(text, sizeof text, "%3" PRId64 "%%  %s  %s/s  %" PRId64 ":%02" PRId64 " left",
                   done_bytes * 100 / progress->total_bytes, size_format(done_bytes).text,
                   size_format(bytes_per_s).text, left_s / 60, left_s % 60);
    if (progress->screen.terminal)
        draw(progress, done_bytes, text);
    else
        fprintf(stderr, "%s\n", text);
}
