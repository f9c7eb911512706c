/* The compiler's entry, its errors, and the memory of values that lets schemas be recursive. */
#include <string.h>

#include "server/chat/schema/compiler.h"

bool compiler_spend(struct compiler *compiler, int64_t steps)
{
    /* The validator draws on the same allowance. */
    struct validator *validator = &compiler->validator;
    steps += GBNF_WORK_MAX - validator->work_left;
    validator->work_left = GBNF_WORK_MAX;
    compiler->gbnf->no_memory |= validator->no_memory;
    return gbnf_spend(compiler->gbnf, steps) && !compiler->refused;
}

void compiler_refuse(struct compiler *compiler, const cJSON *schema, const char *keyword,
                     const char *reason)
{
    if (compiler->refused)
        return;
    compiler->refused = true;
    struct buf path = {0};
    if (schema)
        schema_find_path(compiler->source->schema, schema, &path);
    if (*keyword)
        fault_invalid(compiler->fault, compiler->source->param, "the schema's `%s` at #%.600s %s",
                      keyword, buf_text(&path), reason);
    else
        fault_invalid(compiler->fault, compiler->source->param, "the schema at #%.600s %s",
                      buf_text(&path), reason);
    buf_free(&path);
}

/* A value in progress is only met again after a bracket, so no rule is left-recursive. */
int value_rule(struct compiler *compiler, const struct terms *terms, struct context context)
{
    enum {
        NO_VALUE = -1,
        IN_PROGRESS = -2
    };
    if (terms->count == 0)
        context.readings = 1;
    uintptr_t key[3 + TERMS_MAX] = {context.place, (uintptr_t)context.readings, terms->types};
    for (size_t i = 0; i < terms->count; i++)
        key[3 + i] = (uintptr_t)terms->schemas[i];
    struct table *values = &compiler->values;
    int entry = table_add(values, key, (3 + terms->count) * sizeof *key);
    compiler->gbnf->no_memory |= entry < 0;
    if (!compiler_spend(compiler, 500))
        return GBNF_NEVER;
    if (values->entries[entry].value == IN_PROGRESS)
        values->entries[entry].value = gbnf_reserve(compiler->gbnf, 1);
    if (values->entries[entry].value != 0)
        return MAX(values->entries[entry].value, GBNF_NEVER);

    values->entries[entry].value = IN_PROGRESS;
    int rule = choice_rule(compiler, terms, context);
    int promised = values->entries[entry].value;
    if (promised != IN_PROGRESS) {
        if (rule == GBNF_NEVER && !gbnf_failed(compiler->gbnf))
            compiler_refuse(compiler, terms->schemas[0], "", "allows no value");
        struct buf body = {0};
        gbnf_or_rule(&body, rule);
        gbnf_define(compiler->gbnf, promised, &body);
    }
    values->entries[entry].value = rule == GBNF_NEVER ? NO_VALUE : rule;
    return rule;
}

int schema_compile(struct gbnf *gbnf, const struct schema_source *source,
                   const struct schema_syntax *syntax, struct fault *fault)
{
    struct compiler compiler = {.gbnf = gbnf,
                                .source = source,
                                .syntax = syntax,
                                .fault = fault,
                                .validator = {.root = source->schema, .work_left = GBNF_WORK_MAX}};
    const char *reason = source->strict ? validator_audit(&compiler.validator) : NULL;
    if (reason)
        compiler_refuse(&compiler, compiler.validator.refusing_schema,
                        compiler.validator.refusing_keyword, reason);
    /* Bounded, or a weak model pads for ever. */
    compiler.space =
        syntax->raw_quotes
            ? gbnf_empty(gbnf)
            : gbnf_rulef(gbnf, "\"\" | [ \\t] \" \"? | \"\\r\"? \"\\n\" \"\\n\"? [ \\t]{0,64}");
    compiler.comma = gbnf_rulef(gbnf, "r%1$d \",\" r%1$d", compiler.space);
    compiler.colon =
        gbnf_rulef(gbnf, "%s\":\" r%d", syntax->raw_quotes ? "" : "\" \"? ", compiler.space);
    struct terms terms = {.types = source->types};
    terms_add(&compiler, &terms, source->schema);
    enum place place = syntax->before_name ? PLACE_TAGGED_OBJECT : PLACE_NESTED;
    int rule = value_rule(&compiler, &terms, (struct context){.place = place, .readings = 1});
    table_free(&compiler.values);
    compiler_spend(&compiler, 0);
    validator_free(&compiler.validator);
    if (gbnf_failed(gbnf))
        return 1;
    if (rule == GBNF_NEVER)
        compiler_refuse(&compiler, source->schema, "",
                        source->types == SCHEMA_OBJECT ? "allows no object" : "allows no value");
    return compiler.refused ? GBNF_NEVER : rule;
}
