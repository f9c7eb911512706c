#include "ctl/query/bars.h"

#include <string.h>

#include "ctl/query/query.h"

enum {
    NAME_WIDTH = 8,
    BAR_MIN_WIDTH = 10,
    BAR_MAX_WIDTH = 40,
    FIGURES_WIDTH = sizeof "  -1023.9 MiB left of 1023.9 GiB" - 1,
};

static const struct bar_part {
    const char *member, *label, *glyph;
    enum style style;
} parts[] = {
    {"held_bytes", "held", "█", STYLE_BLUE},        {"admitted_bytes", "admitted", "█", STYLE_BLUE},
    {"pending_bytes", "pending", "▓", STYLE_CYAN},  {"unowned_bytes", "others", "▒", STYLE_YELLOW},
    {"reserve_bytes", "reserve", "░", STYLE_PLAIN}, {"headroom_bytes", NULL, "·", STYLE_GREEN},
};

static double part_bytes(const cJSON *term, const struct bar_part *part)
{
    return (double)MAX(number_of(term, part->member), 0);
}

/* Scaled to the parts' sum, which passes the total when the headroom is negative. */
static void print_bar(struct screen *screen, const cJSON *term)
{
    int width = MIN(MAX(screen->width - NAME_WIDTH - FIGURES_WIDTH, BAR_MIN_WIDTH), BAR_MAX_WIDTH);
    double all_bytes = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        all_bytes += part_bytes(term, &parts[i]);
    double sum_bytes = 0;
    int drawn = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        sum_bytes += part_bytes(term, &parts[i]);
        char run[BAR_MAX_WIDTH * sizeof "█"] = "";
        for (char *end = run; (drawn + 0.5) * all_bytes < sum_bytes * width; drawn++)
            end = stpcpy(end, parts[i].glyph);
        if (run[0])
            screen_put(screen, parts[i].style, "%s", run);
    }
}

static void print_legend(struct screen *screen, const cJSON *term)
{
    screen->indent = NAME_WIDTH;
    for (const struct bar_part *part = parts; part->label; part++) {
        if (!number_of(term, part->member))
            continue;
        char text[64];
        (void)snprintf(text, sizeof text, " %s %s", part->label, size_of(term, part->member).text);
        screen_make_room(screen, 2, 1 + screen_text_width(text));
        screen_put(screen, part->style, "%s", part->glyph);
        screen_put(screen, STYLE_DIM, "%s", text);
    }
    if (screen->column)
        screen_end_line(screen);
    screen->indent = 0;
}

static void print_term(struct screen *screen, const cJSON *term, bool binds)
{
    const char *total = json_get(term, "total_bytes") ? "total_bytes" : "limit_bytes";
    screen_put(screen, binds ? STYLE_BOLD : STYLE_PLAIN, "%s ", term->string);
    screen_pad_to(screen, NAME_WIDTH);
    screen->indent = screen->column;
    if (!json_get(term, "headroom_bytes")) {
        screen_words(screen, STYLE_RED, "%s", json_get_text(term, "state"));
    } else if (!json_get(term, total)) {
        screen_words(screen, STYLE_RED, "refused %s a moment ago; %s left",
                     size_of(term, "refused_bytes").text, size_of(term, "headroom_bytes").text);
    } else {
        print_bar(screen, term);
        char text[FIGURES_WIDTH * 2];
        (void)snprintf(text, sizeof text, "%s left of %s", size_of(term, "headroom_bytes").text,
                       size_of(term, total).text);
        enum style style = binds ? STYLE_BOLD : STYLE_PLAIN;
        screen_make_room(screen, 2, screen_text_width(text));
        screen_put(screen, number_of(term, "headroom_bytes") < 0 ? STYLE_RED : style, "%s", text);
    }
    screen_end_line(screen);
    print_legend(screen, term);
}

void bars_print(struct screen *screen, const cJSON *budget)
{
    const cJSON *terms = json_get(budget, "terms");
    const cJSON *term = NULL;
    cJSON_ArrayForEach (term, terms) {
        const char *state = json_get_text(term, "state");
        if (term->string && strcmp(state, "absent") != 0 && strcmp(state, "unlimited") != 0)
            print_term(screen, term, strcmp(term->string, json_get_text(budget, "bound_by")) == 0);
    }
}
