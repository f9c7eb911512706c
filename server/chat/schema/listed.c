/* The values that "enum" and "const" list. */
#include <math.h>
#include <string.h>

#include "base/account.h"
#include "base/arena.h"
#include "base/json_number.h"
#include "server/chat/schema/compiler.h"
#include "server/chat/schema/spelling.h"

enum {
    SPELLINGS_MAX = 3 /* of one number */
};

static struct word *take_words(struct compiler *compiler, size_t count)
{
    struct word *words = account_calloc(count + 1, sizeof *words);
    compiler->gbnf->no_memory |= !words;
    return words;
}

int listed_strings_rule(struct compiler *compiler, const struct listed *listed, size_t first,
                        size_t end, bool bare)
{
    struct word *words = take_words(compiler, end - first);
    size_t count = 0;
    for (size_t i = first; words && i < end; i++)
        if (cJSON_IsString(listed_at(listed, i)))
            words[count++].text = listed_at(listed, i)->valuestring;
    int rule = spelling_words(compiler->gbnf, words, count, bare || compiler->syntax->raw_quotes);
    account_free(words);
    return bare ? rule : quoted_rule(compiler, rule);
}

static const char *scalar_text(const cJSON *value, char spare[JSON_NUMBER_SPARE_BYTES])
{
    if (cJSON_IsNumber(value))
        return json_number_text(value, spare);
    if (cJSON_IsBool(value))
        return cJSON_IsTrue(value) ? "true" : "false";
    return "null";
}

static int text_constant_rule(struct compiler *compiler, const char *text, bool quoted)
{
    struct buf body = {0};
    spelling_add_text(compiler->gbnf, &body, text, compiler->syntax->raw_quotes);
    int rule = gbnf_rule(compiler->gbnf, &body);
    return quoted ? quoted_rule(compiler, rule) : rule;
}

static void add_constant(struct compiler *compiler, struct buf *body, const cJSON *value)
{
    bool object = cJSON_IsObject(value);
    if (!compiler_spend(compiler, 100))
        return;
    if (cJSON_IsString(value)) {
        buf_printf(body, "r%d ", text_constant_rule(compiler, value->valuestring, true));
    } else if (!object && !cJSON_IsArray(value)) {
        char spare[JSON_NUMBER_SPARE_BYTES];
        buf_printf(body, "\"%s\" ", scalar_text(value, spare));
    } else {
        buf_printf(body, "\"%c\" r%d ", object ? '{' : '[', compiler->space);
        for (const cJSON *item = value->child; item; item = item->next) {
            if (object)
                buf_printf(
                    body, "r%d r%d ",
                    text_constant_rule(compiler, item->string, !compiler->syntax->raw_quotes),
                    compiler->colon);
            add_constant(compiler, body, item);
            buf_printf(body, "r%d ", item->next ? compiler->comma : compiler->space);
        }
        buf_printf(body, "\"%c\" ", object ? '}' : ']');
    }
}

struct scalars {
    struct word *words;
    size_t count;
    struct arena texts;
    bool failed;
    bool has_fractions;
};

static void add_word(struct scalars *scalars, const char *text)
{
    const char *copy = arena_text(&scalars->texts, text);
    scalars->failed |= !copy;
    if (copy)
        scalars->words[scalars->count++].text = copy;
}

/* Beside 1.5, a model that means 1 may write "1.", and must not be led on to the 5. */
static void add_scalar(struct scalars *scalars, const cJSON *value)
{
    char spare[JSON_NUMBER_SPARE_BYTES];
    const char *own = scalar_text(value, spare);
    add_word(scalars, own);
    if (schema_type_of(value) != SCHEMA_INTEGER || fabs(value->valuedouble) >= 1e15)
        return;
    for (int places = 0; places <= scalars->has_fractions; places++) {
        char other[JSON_NUMBER_SPARE_BYTES];
        (void)snprintf(other, sizeof other, "%.*f", places, value->valuedouble);
        if (strcmp(other, own) != 0)
            add_word(scalars, other);
    }
}

int listed_others_rule(struct compiler *compiler, const struct listed *listed, size_t first,
                       size_t end)
{
    struct scalars scalars = {.words = take_words(compiler, SPELLINGS_MAX * (end - first))};
    struct buf body = {0};
    for (size_t i = first; i < end; i++)
        scalars.has_fractions |= schema_type_of(listed_at(listed, i)) == SCHEMA_FRACTION;
    for (size_t i = first; scalars.words && i < end; i++) {
        const cJSON *value = listed_at(listed, i);
        if (cJSON_IsArray(value) || cJSON_IsObject(value)) {
            gbnf_or(&body);
            add_constant(compiler, &body, value);
        } else if (!cJSON_IsString(value)) {
            add_scalar(&scalars, value);
        }
    }
    gbnf_or_rule(&body, spelling_words(compiler->gbnf, scalars.words, scalars.count, true));
    body.failed |= scalars.failed;
    account_free(scalars.words);
    arena_free(&scalars.texts);
    return gbnf_rule(compiler->gbnf, &body);
}
