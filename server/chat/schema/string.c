/* Strings: lengths, "pattern" and "format". */
#include <ctype.h>
#include <string.h>

#include "base/account.h"
#include "server/chat/schema/automaton.h"
#include "server/chat/schema/compiler.h"
#include "server/chat/schema/formats.h"
#include "server/chat/schema/spelling.h"

enum {
    /* Counting takes a copy of the automaton for each character. A URL's or an address's nominal
     * limit is far above real use, and is not worth that. */
    LIGHT_LENGTH_MAX = 128,
    COUNTING_ROOM_PERCENT = 35,
};

struct text_demand {
    struct patterns patterns;
    struct count_range length;
    bool raw;
};

void patterns_add(struct patterns *patterns, const char *text, bool negative)
{
    if (!text || patterns->count == NFA_EXPRESSIONS_MAX)
        return;
    patterns->texts[patterns->count] = text;
    patterns->negative[patterns->count++] = negative;
}

void pattern_quote(struct buf *pattern, const char *text)
{
    for (; *text; text++) {
        if (ispunct((unsigned char)*text))
            buf_putc(pattern, '\\');
        buf_putc(pattern, *text);
    }
}

/* An unsupported pattern is left out. */
static int make_automaton(struct gbnf *gbnf, const void *data)
{
    const struct text_demand *demand = data;
    struct nfa *nfa = account_calloc(1, sizeof *nfa);
    gbnf->no_memory |= !nfa;
    if (!nfa)
        return GBNF_NEVER;
    for (size_t i = 0; i < demand->patterns.count; i++)
        nfa_add(nfa, demand->patterns.texts[i], demand->patterns.negative[i]);
    bool counts = demand->length.min > 0 || demand->length.max != GBNF_UNBOUNDED;
    int rule = AUTOMATON_TOO_LARGE;
    if (gbnf_spend(gbnf, 10000 + 10 * nfa->work) && nfa->expression_count > 0 &&
        (!counts || gbnf_has_room(gbnf, COUNTING_ROOM_PERCENT)))
        rule = automaton_rule(gbnf, nfa, demand->length, demand->raw);
    account_free(nfa);
    return rule;
}

/* Schemas and tools repeat their formats and patterns, and an automaton is large. */
static int demand_rule(struct gbnf *gbnf, const struct text_demand *demand)
{
    struct buf key = {0};
    buf_add(&key, &demand->length, sizeof demand->length);
    buf_putc(&key, (char)demand->raw);
    for (size_t i = 0; i < demand->patterns.count; i++)
        buf_printf(&key, "%d%.4096s%c", demand->patterns.negative[i], demand->patterns.texts[i],
                   '\0');
    return gbnf_remember(gbnf, &key, make_automaton, demand);
}

/* With as much of the length as fits. */
static int patterned_rule(struct gbnf *gbnf, struct text_demand demand)
{
    int rule = demand_rule(gbnf, &demand);
    demand.length.max = GBNF_UNBOUNDED;
    if (rule == AUTOMATON_TOO_LARGE)
        rule = demand_rule(gbnf, &demand);
    demand.length.min = 0;
    return rule == AUTOMATON_TOO_LARGE ? demand_rule(gbnf, &demand) : rule;
}

/* No \u0000, which many readers refuse, and surrogates only in pairs. */
static int make_any_character(struct gbnf *gbnf, const void *data)
{
    static const struct character_range all[] = {{1, 0xD7FF}, {0xE000, LAST_CHARACTER}};
    (void)data;
    return spelling_characters(gbnf, all, COUNT_OF(all), false);
}

static int any_text_rule(struct compiler *compiler, struct count_range length, bool raw)
{
    if (raw && compiler->syntax->raw_end)
        return compiler->syntax->raw_text;
    struct buf key = {0};
    buf_puts(&key, "any");
    int character = gbnf_remember(compiler->gbnf, &key, make_any_character, NULL);
    return gbnf_repeat(compiler->gbnf, character, length.min, length.max);
}

static void add_format(struct text_demand *demand, const struct string_format *format)
{
    bool light = format->light_pattern && demand->length.max != GBNF_UNBOUNDED &&
                 demand->length.max <= LIGHT_LENGTH_MAX;
    patterns_add(&demand->patterns, light ? format->light_pattern : format->pattern, false);
    if (format->light_pattern && !light)
        demand->length = (struct count_range){0, GBNF_UNBOUNDED};
}

int text_rule(struct compiler *compiler, const struct terms *terms, struct patterns patterns,
              bool raw)
{
    struct count_range length = terms_count(terms, "Length");
    struct text_demand demand = {patterns, length, raw};
    for (size_t i = 0; i < terms->count; i++) {
        const struct string_format *format = string_format_of(terms->schemas[i]);
        patterns_add(&demand.patterns, json_get_string(terms->schemas[i], "pattern"), false);
        if (format)
            add_format(&demand, format);
    }
    if (demand.patterns.count == 0 && (!raw || (length.min == 0 && length.max == GBNF_UNBOUNDED)))
        return any_text_rule(compiler, length, raw);
    struct buf end = {0};
    if (raw && compiler->syntax->raw_end) {
        /* First, so that no other pattern crowds it out. */
        struct patterns own = demand.patterns;
        pattern_quote(&end, compiler->syntax->raw_end);
        demand.patterns.count = 0;
        patterns_add(&demand.patterns, buf_text(&end), true);
        for (size_t i = 0; i < own.count; i++)
            patterns_add(&demand.patterns, own.texts[i], own.negative[i]);
    }
    compiler->gbnf->no_memory |= end.failed;
    int rule = patterned_rule(compiler->gbnf, demand);
    buf_free(&end);
    return rule == AUTOMATON_TOO_LARGE ? any_text_rule(compiler, length, raw) : rule;
}

int quoted_rule(struct compiler *compiler, int inside)
{
    if (inside == GBNF_NEVER)
        return GBNF_NEVER;
    const char *quote = compiler->syntax->raw_quotes ? compiler->syntax->raw_end : "\"";
    struct buf body = {0};
    gbnf_literal(&body, quote, strlen(quote));
    buf_printf(&body, "r%d ", inside);
    gbnf_literal(&body, quote, strlen(quote));
    return gbnf_rule(compiler->gbnf, &body);
}
