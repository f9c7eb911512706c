/* A value of any type: the way to the rule of each. */
#include "server/chat/schema/compiler.h"

static bool takes_raw_strings(const struct compiler *compiler, enum place place)
{
    return place == PLACE_TAGGED_VALUE && compiler->syntax->raw_end;
}

static bool takes_quoted_strings(const struct compiler *compiler, enum place place)
{
    return place != PLACE_TAGGED_VALUE || compiler->syntax->json_strings;
}

static int either(struct gbnf *gbnf, int a, int b)
{
    return a == GBNF_NEVER || b == GBNF_NEVER ? MAX(a, b) : gbnf_rulef(gbnf, "r%d | r%d", a, b);
}

/* The rules of one value: tags mark a raw string differently from the rest. */
struct forms {
    int raw, quoted, other;
};

static int placed_rule(struct compiler *compiler, struct forms forms, enum place place)
{
    struct gbnf *gbnf = compiler->gbnf;
    const struct schema_syntax *syntax = compiler->syntax;
    int json = either(gbnf, forms.other, forms.quoted);
    if (place == PLACE_TAGGED_VALUE && json != GBNF_NEVER)
        json = gbnf_rulef(gbnf, "r%d r%d r%d", syntax->before_json, json, syntax->after_json);
    if (forms.raw == GBNF_NEVER)
        return json;
    return either(
        gbnf, json,
        gbnf_rulef(gbnf, "r%d r%d r%d", syntax->before_text, forms.raw, syntax->after_text));
}

int listed_rule(struct compiler *compiler, const struct listed *listed, enum place place)
{
    struct forms forms = {.other = listed_others_rule(compiler, listed, 0, listed->count)};
    if (takes_raw_strings(compiler, place))
        forms.raw = listed_strings_rule(compiler, listed, 0, listed->count, true);
    if (takes_quoted_strings(compiler, place))
        forms.quoted = listed_strings_rule(compiler, listed, 0, listed->count, false);
    return placed_rule(compiler, forms, place);
}

static int other_types_rule(struct compiler *compiler, const struct terms *terms,
                            struct context context)
{
    struct gbnf *gbnf = compiler->gbnf;
    struct buf body = {0};
    /* Templates print these as Python does, so models do. */
    bool python = context.place == PLACE_TAGGED_VALUE || compiler->syntax->raw_quotes;
    if (terms->types & SCHEMA_NULL)
        gbnf_or_rule(&body, gbnf_rulef(gbnf, "\"null\"%s", python ? " | \"None\"" : ""));
    if (terms->types & SCHEMA_BOOLEAN)
        gbnf_or_rule(&body, gbnf_rulef(gbnf, "\"true\" | \"false\"%s",
                                       python ? " | \"True\" | \"False\"" : ""));
    if (terms->types & (SCHEMA_INTEGER | SCHEMA_FRACTION))
        gbnf_or_rule(&body, number_rule(compiler, terms));
    if (terms->types & SCHEMA_ARRAY)
        gbnf_or_rule(&body, array_rule(compiler, terms, context));
    if (terms->types & SCHEMA_OBJECT)
        gbnf_or_rule(&body, object_rule(compiler, terms, context));
    return gbnf_rule(gbnf, &body);
}

int plain_rule(struct compiler *compiler, const struct terms *terms, struct context context)
{
    struct listed listed = {0};
    if (context.place != PLACE_TAGGED_OBJECT && listed_add(compiler, &listed, terms)) {
        int rule = listed_rule(compiler, &listed, context.place);
        buf_free(&listed.pointers);
        return rule;
    }
    struct forms forms = {.other = other_types_rule(compiler, terms, context)};
    struct patterns none = {0};
    if ((terms->types & SCHEMA_STRING) && takes_raw_strings(compiler, context.place))
        forms.raw = text_rule(compiler, terms, none, true);
    if ((terms->types & SCHEMA_STRING) && takes_quoted_strings(compiler, context.place))
        forms.quoted =
            quoted_rule(compiler, text_rule(compiler, terms, none, compiler->syntax->raw_quotes));
    return placed_rule(compiler, forms, context.place);
}
