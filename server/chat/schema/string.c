/* Strings: lengths, "pattern" and "format". */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "server/chat/schema/automaton.h"

enum {
    FORMAT_LENGTH_MIN = 48,
    FORMAT_LENGTH_MAX = 400,
};

#define DATE                                                                                       \
    "([1-9]\\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|"                 \
    "(0[13578]|1[02])-31)|([1-9]\\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)"   \
    "-02-29)"
#define HOUR_MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR_MINUTE ":[0-5]\\d(\\.\\d{1,6})?(Z|[+-]" HOUR_MINUTE ")"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define HEX "[0-9a-f]"
#define GROUP HEX "{1,4}"
#define LABEL "[a-z0-9](-?[a-z0-9]){0,23}"
#define DOMAIN "(" LABEL "\\.){1,3}[a-z]{2,8}"
#define UUID(version) "^" HEX "{8}-" HEX "{4}-" version HEX "{3}-[89ab]" HEX "{3}-" HEX "{12}$"
#define URL_TEXT "([\\w.~!$&'()*+,;=:@/?-]|%[0-9A-Fa-f]{2})*"
#define URL "^https?://([a-z0-9]+(-[a-z0-9]+)*\\.)*[a-z]+(:[1-9]\\d{0,3})?([/?]" URL_TEXT ")?$"
#define CLOCK_SPAN "T(\\d{1,4}H(\\d{1,4}M(\\d{1,6}S)?)?|\\d{1,4}M(\\d{1,6}S)?|\\d{1,6}S)"

/* Each allows the usual spellings, not every valid one. "" allows any text. */
static const char *const formats[][2] = {
    {"date", "^" DATE "$"},
    {"time", "^" TIME "$"},
    {"date-time", "^" DATE "T" TIME "$"},
    {"duration", "^P(\\d{1,3}[YMW]|\\d{1,4}D(" CLOCK_SPAN ")?|" CLOCK_SPAN ")$"},
    {"email", "^[A-Za-z0-9]([._+-]?[A-Za-z0-9]){0,30}@" DOMAIN "$"},
    {"hostname", "^(" LABEL "|" DOMAIN ")$"},
    {"ipv4", "^(" OCTET "\\.){3}" OCTET "$"},
    {"ipv6",
     "^((" GROUP ":){7}" GROUP "|(" GROUP "(:" GROUP "){0,3})?::(" GROUP "(:" GROUP "){0,2})?)$"},
    {"uuid", UUID("[1-8]")},
    {"uuid4", UUID("4")},
    {"uri", URL},
    {"url", URL},
    {"binary", ""},
    {"password", ""},
    {"path", ""},
};

static const char *format_pattern(const char *name)
{
    for (size_t i = 0; name && i < COUNT_OF(formats); i++)
        if (strcmp(formats[i][0], name) == 0)
            return formats[i][1];
    return NULL;
}

static void add_format(struct compiler *compiler, struct nfa *nfa, const cJSON *schema)
{
    const char *pattern = format_pattern(json_get_string(schema, "format"));
    /* Zod names formats of its own, and spells each out in a pattern. */
    if (!pattern && json_get(schema, "pattern"))
        return;
    if (!pattern || (*pattern && !nfa_add(nfa, pattern, false)))
        compiler_relax(compiler, schema, "format");
}

/* The caller frees it. NULL fails the grammar. */
static struct nfa *read_patterns(struct compiler *compiler, const struct terms *terms,
                                 bool with_formats)
{
    struct nfa *nfa = calloc(1, sizeof *nfa);
    if (!nfa) {
        compiler->gbnf->no_memory = true;
        return NULL;
    }
    for (size_t i = 0; i < terms->count; i++) {
        const cJSON *schema = terms->schemas[i];
        const char *pattern = json_get_string(schema, "pattern");
        if (json_get(schema, "pattern") && (!pattern || !nfa_add(nfa, pattern, false)))
            compiler_relax(compiler, schema, "pattern");
        if (with_formats && json_get(schema, "format"))
            add_format(compiler, nfa, schema);
    }
    compiler_spend(compiler, 10000 + 10 * nfa->work);
    return nfa;
}

/* A listed value is taken to have its format, since ours are narrower than the real ones. */
bool text_matches(struct compiler *compiler, const struct terms *terms, const char *text)
{
    if (!terms_with(terms, "pattern"))
        return true;
    struct nfa *nfa = read_patterns(compiler, terms, false);
    bool matches = nfa && automaton_accepts(compiler->gbnf, nfa, text);
    free(nfa);
    return matches;
}

static int any_text_rule(struct compiler *compiler, struct count_range length, bool raw)
{
    if (raw)
        return compiler->syntax->raw_text;
    /* No \u0000, which many readers refuse, and surrogates only in pairs. */
    int hex = gbnf_rulef(compiler->gbnf, "[0-9a-fA-F]");
    int code = gbnf_rulef(compiler->gbnf,
                          "\"000\" [1-9a-fA-F] | \"00\" [1-9a-fA-F] r%1$d | "
                          "\"0\" [1-9a-fA-F] r%1$d{2} | [1-9a-cA-CeEfF] r%1$d{3} | "
                          "[dD] [0-7] r%1$d{2} | "
                          "[dD] [89abAB] r%1$d{2} \"\\\\u\" [dD] [c-fC-F] r%1$d{2}",
                          hex);
    int escape = gbnf_rulef(compiler->gbnf, "[\"\\\\/bfnrt] | \"u\" r%d", code);
    int character = gbnf_rulef(compiler->gbnf, "[^\"\\\\\\x00-\\x1F] | \"\\\\\" r%d", escape);
    return gbnf_repeat(compiler->gbnf, character, length.min, length.max);
}

static bool forbid_text(struct nfa *nfa, const char *text)
{
    struct buf pattern = {0};
    for (; *text; text++) {
        if (ispunct((unsigned char)*text))
            buf_putc(&pattern, '\\');
        buf_putc(&pattern, *text);
    }
    bool added = !pattern.failed && nfa_add(nfa, buf_text(&pattern), true);
    buf_free(&pattern);
    return added;
}

/* Relaxes `first` if the terms have it, or else `second`. */
static void relax_first(struct compiler *compiler, const struct terms *terms, const char *first,
                        const char *second)
{
    const char *keyword = terms_with(terms, first) ? first : second;
    compiler_relax(compiler, terms_with(terms, keyword), keyword);
}

static int automaton_text_rule(struct compiler *compiler, const struct terms *terms,
                               struct count_range length, bool raw)
{
    struct nfa *nfa = read_patterns(compiler, terms, true);
    if (!nfa)
        return GBNF_NEVER;
    bool has_patterns = nfa->expression_count > 0;
    bool has_length = length.min > 0 || length.max != GBNF_UNBOUNDED;
    int rule = AUTOMATON_TOO_LARGE;
    if ((has_patterns || (raw && has_length)) &&
        (!raw || forbid_text(nfa, compiler->syntax->raw_end))) {
        rule = automaton_rule(compiler->gbnf, nfa, length, raw);
        /* A URL's or an address's nominal limit is far above real use, so a lower one will do. */
        for (struct count_range shorter = {length.min, MIN(length.max / 2, FORMAT_LENGTH_MAX)};
             rule == AUTOMATON_TOO_LARGE && terms_with(terms, "format") &&
             shorter.max >= MAX(length.min, FORMAT_LENGTH_MIN);
             shorter.max /= 2)
            rule = automaton_rule(compiler->gbnf, nfa, shorter, raw);
        if (rule == AUTOMATON_TOO_LARGE && has_length) {
            rule =
                automaton_rule(compiler->gbnf, nfa, (struct count_range){0, GBNF_UNBOUNDED}, raw);
            if (rule != AUTOMATON_TOO_LARGE)
                relax_first(compiler, terms, "maxLength", "minLength");
        }
    }
    free(nfa);
    if (rule == AUTOMATON_TOO_LARGE && has_patterns)
        relax_first(compiler, terms, "pattern", "format");
    return rule == AUTOMATON_TOO_LARGE ? any_text_rule(compiler, length, raw) : rule;
}

/* Schemas repeat their formats and patterns, and an automaton is large: make each once. */
int text_rule(struct compiler *compiler, const struct terms *terms, bool raw)
{
    struct count_range length = terms_count(compiler, terms, "Length");
    if (!terms_with(terms, "pattern") && !terms_with(terms, "format") &&
        (!raw || (length.min == 0 && length.max == GBNF_UNBOUNDED)))
        return any_text_rule(compiler, length, raw);
    struct buf key = {0};
    buf_add(&key, &length, sizeof length);
    buf_putc(&key, (char)raw);
    for (size_t i = 0; i < 2 * terms->count; i++) {
        const char *text = json_get_string(terms->schemas[i / 2], i % 2 ? "format" : "pattern");
        if (text)
            buf_printf(&key, "%zu%.4096s%c", i % 2, text, '\0');
    }
    int entry = key.failed ? -1 : table_add(&compiler->texts, key.data, key.size_bytes);
    compiler->gbnf->no_memory |= entry < 0;
    compiler_spend(compiler, 10 * (int64_t)key.size_bytes);
    buf_free(&key);
    if (!compiler_spend(compiler, 1))
        return GBNF_NEVER;
    int *rule = &compiler->texts.entries[entry].value;
    if (*rule == GBNF_NEVER)
        *rule = automaton_text_rule(compiler, terms, length, raw);
    return *rule;
}
