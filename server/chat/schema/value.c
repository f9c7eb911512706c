/* A value of any type: listed values, arrays, and the way to the other types. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "server/chat/schema/compiler.h"

void add_json_string(struct buf *body, const char *text)
{
    struct buf json = {0};
    buf_putc(&json, '"');
    schema_escape(&json, text, strlen(text));
    buf_putc(&json, '"');
    gbnf_literal(body, json.data, json.size_bytes);
    body->failed |= json.failed;
    buf_free(&json);
}

static void add_raw_quote(const struct compiler *compiler, struct buf *body)
{
    gbnf_literal(body, compiler->syntax->raw_end, strlen(compiler->syntax->raw_end));
}

static void add_number(struct buf *body, double number)
{
    char text[40];
    /* The shortest spelling that reads back the same, without an exponent if it is whole. */
    (void)snprintf(text, sizeof text, "%.0f", fmin(fabs(number), 1e20) * (number < 0 ? -1 : 1));
    for (int digits = 1; digits <= 17 && strtod(text, NULL) != number; digits++)
        (void)snprintf(text, sizeof text, "%.*g", digits, number);
    gbnf_literal(body, text, strlen(text));
}

static void add_constant(struct compiler *compiler, struct buf *body, const cJSON *value)
{
    bool raw = compiler->syntax->raw_quotes;
    compiler_spend(compiler, 100);
    if (cJSON_IsString(value) && raw) {
        add_raw_quote(compiler, body);
        gbnf_literal(body, value->valuestring, strlen(value->valuestring));
        add_raw_quote(compiler, body);
    } else if (cJSON_IsString(value)) {
        add_json_string(body, value->valuestring);
    } else if (cJSON_IsNumber(value)) {
        add_number(body, value->valuedouble);
    } else if (cJSON_IsBool(value) || cJSON_IsNull(value)) {
        const char *truth = cJSON_IsTrue(value) ? "true" : "false";
        buf_printf(body, "\"%s\" ", cJSON_IsNull(value) ? "null" : truth);
    } else {
        bool object = cJSON_IsObject(value);
        buf_puts(body, object ? "\"{\" " : "\"[\" ");
        for (const cJSON *item = value->child; item; item = item->next) {
            if (item != value->child)
                buf_printf(body, "\",\" r%d ", compiler->space);
            if (object && raw)
                gbnf_literal(body, item->string, strlen(item->string));
            else if (object)
                add_json_string(body, item->string);
            if (object)
                buf_printf(body, "\":\" r%d ", compiler->space);
            add_constant(compiler, body, item);
        }
        buf_puts(body, object ? "\"}\" " : "\"]\" ");
    }
}

/* Listed values are not checked against these. */
static void relax_beside_list(struct compiler *compiler, const struct terms *terms, unsigned type)
{
    static const struct {
        const char *keyword;
        unsigned types;
    } unchecked[] = {
        {"multipleOf", SCHEMA_INTEGER | SCHEMA_FRACTION},
        {"items", SCHEMA_ARRAY},
        {"prefixItems", SCHEMA_ARRAY},
        {"minItems", SCHEMA_ARRAY},
        {"maxItems", SCHEMA_ARRAY},
        {"uniqueItems", SCHEMA_ARRAY},
        {"properties", SCHEMA_OBJECT},
        {"required", SCHEMA_OBJECT},
        {"additionalProperties", SCHEMA_OBJECT},
        {"propertyNames", SCHEMA_OBJECT},
        {"minProperties", SCHEMA_OBJECT},
        {"maxProperties", SCHEMA_OBJECT},
    };
    for (size_t i = 0; i < COUNT_OF(unchecked); i++)
        if ((type & unchecked[i].types) && terms_with(terms, unchecked[i].keyword))
            compiler_relax(compiler, terms_with(terms, unchecked[i].keyword), unchecked[i].keyword);
}

static bool may_offer(struct compiler *compiler, const struct terms *terms, const cJSON *value)
{
    if (!terms_admit(compiler, terms, value) ||
        (cJSON_IsNumber(value) && isinf(value->valuedouble)))
        return false;
    relax_beside_list(compiler, terms, schema_type_of(value));
    return !cJSON_IsString(value) ||
           (compiler_spend(compiler, (int64_t)strlen(value->valuestring) * 20) &&
            text_matches(compiler, terms, value->valuestring));
}

/* A value's alternatives. In a tagged place strings are raw, and so kept apart. */
struct alternatives {
    struct buf json, raw;
};

static void add_listed(struct compiler *compiler, const struct terms *terms, bool tagged,
                       struct alternatives *out)
{
    const cJSON *last = NULL;
    for (const cJSON *value = terms_listed(terms, &last); value;
         value = value == last ? NULL : value->next) {
        if (!may_offer(compiler, terms, value))
            continue;
        bool raw = tagged && cJSON_IsString(value) && compiler->syntax->raw_end;
        if (raw) {
            gbnf_or(&out->raw);
            gbnf_literal(&out->raw, value->valuestring, strlen(value->valuestring));
        }
        if (!raw || compiler->syntax->json_strings) {
            gbnf_or(&out->json);
            add_constant(compiler, &out->json, value);
        }
    }
}

/* The terms of the item at `index`. *out_in_tuple says whether later items may differ. */
static struct terms terms_of_item(struct compiler *compiler, const struct terms *terms, int index,
                                  bool *out_in_tuple)
{
    struct terms item = {.types = SCHEMA_ANY};
    *out_in_tuple = false;
    compiler_spend(compiler, index + 4 * terms->size);
    for (size_t i = 0; i < terms->count; i++) {
        const cJSON *tuple = json_get(terms->schemas[i], "prefixItems");
        const cJSON *rest = json_get(terms->schemas[i], "items");
        if (cJSON_IsArray(rest)) { /* draft 7 */
            tuple = rest;
            rest = json_get(terms->schemas[i], "additionalItems");
        }
        const cJSON *own = cJSON_GetArrayItem(tuple, index);
        *out_in_tuple |= own != NULL;
        /* Zod leaves a tuple open, but accepts no more items. */
        if (tuple && !own && !rest && index >= terms_count(compiler, terms, "Items").min)
            item.types = 0;
        terms_add(compiler, &item, own ? own : rest);
    }
    return item;
}

/* The items from `index` on, each after its comma. */
static int items_rule(struct compiler *compiler, const struct terms *terms,
                      struct count_range count, int index, struct context context)
{
    struct gbnf *gbnf = compiler->gbnf;
    if (index == count.max)
        return gbnf_empty(gbnf);
    bool in_tuple = false;
    struct terms item_terms = terms_of_item(compiler, terms, index, &in_tuple);
    int item = value_rule(compiler, &item_terms, context);
    if (item != GBNF_NEVER)
        item = gbnf_rulef(gbnf, "%sr%d r%d", index > 0 ? "\",\" " : "", compiler->space, item);
    if (!in_tuple && index > 0)
        return gbnf_repeat(gbnf, item, MAX(count.min - index, 0),
                           count.max == GBNF_UNBOUNDED ? count.max : count.max - index);
    struct buf body = {0};
    if (index >= count.min)
        buf_puts(&body, "\"\"");
    if (++compiler->depth > COMPILE_DEPTH_MAX)
        compiler_refuse(compiler, terms->schemas[0], "",
                        "is nested too deeply, or too long a tuple");
    int rest = item == GBNF_NEVER ? item : items_rule(compiler, terms, count, index + 1, context);
    compiler->depth--;
    if (rest != GBNF_NEVER) {
        gbnf_or(&body);
        buf_printf(&body, "r%d r%d", item, rest);
    }
    return gbnf_rule(gbnf, &body);
}

static int array_rule(struct compiler *compiler, const struct terms *terms, struct context context)
{
    struct count_range count = terms_count(compiler, terms, "Items");
    if (count.max != GBNF_UNBOUNDED && count.max < count.min)
        return GBNF_NEVER;
    for (size_t i = 0; i < terms->count; i++)
        if (cJSON_IsTrue(json_get(terms->schemas[i], "uniqueItems")) && count.max != 1)
            compiler_relax(compiler, terms->schemas[i], "uniqueItems");
    if (count.max - count.min > GBNF_COUNT_STEP) {
        if (context.readings > READINGS_MAX)
            count.max = count.min + GBNF_COUNT_STEP;
        context.readings = MIN(context.readings * 4, READINGS_MAX + 1);
    }
    int items =
        items_rule(compiler, terms, count, 0, (struct context){.readings = context.readings});
    if (items == GBNF_NEVER)
        return GBNF_NEVER;
    return gbnf_rulef(compiler->gbnf, "\"[\" r%d r%d \"]\"", items, compiler->space);
}

static void add_string(struct compiler *compiler, const struct terms *terms, bool tagged,
                       struct alternatives *out)
{
    bool raw_quotes = compiler->syntax->raw_quotes;
    if (tagged && compiler->syntax->raw_end)
        gbnf_or_rule(&out->raw, text_rule(compiler, terms, true));
    if (tagged && !compiler->syntax->json_strings)
        return;
    int text = text_rule(compiler, terms, raw_quotes);
    if (text == GBNF_NEVER)
        return;
    const char *quote = raw_quotes ? compiler->syntax->raw_end : "\"";
    gbnf_or(&out->json);
    gbnf_literal(&out->json, quote, strlen(quote));
    buf_printf(&out->json, "r%d ", text);
    gbnf_literal(&out->json, quote, strlen(quote));
}

static void add_types(struct compiler *compiler, const struct terms *terms, struct context context,
                      struct alternatives *out)
{
    struct gbnf *gbnf = compiler->gbnf;
    bool tagged = context.place == PLACE_TAGGED_VALUE;
    /* Templates print these as Python does, so models do. */
    bool python = tagged || compiler->syntax->raw_quotes;
    if (terms->types & SCHEMA_NULL)
        gbnf_or_rule(&out->json, gbnf_rulef(gbnf, "\"null\"%s", python ? " | \"None\"" : ""));
    if (terms->types & SCHEMA_BOOLEAN)
        gbnf_or_rule(&out->json, gbnf_rulef(gbnf, "\"true\" | \"false\"%s",
                                            python ? " | \"True\" | \"False\"" : ""));
    if (terms->types & (SCHEMA_INTEGER | SCHEMA_FRACTION))
        gbnf_or_rule(&out->json, number_rule(compiler, terms));
    if (terms->types & SCHEMA_STRING)
        add_string(compiler, terms, tagged, out);
    if (terms->types & SCHEMA_ARRAY)
        gbnf_or_rule(&out->json, array_rule(compiler, terms, context));
    if (terms->types & SCHEMA_OBJECT)
        gbnf_or_rule(&out->json, object_rule(compiler, terms, context));
}

int plain_rule(struct compiler *compiler, const struct terms *terms, struct context context)
{
    struct alternatives alternatives = {0};
    const cJSON *last = NULL;
    bool tagged = context.place == PLACE_TAGGED_VALUE;
    bool listed = terms_listed(terms, &last) != NULL;
    if (listed && context.place == PLACE_TAGGED_OBJECT) {
        const cJSON *schema = terms_with(terms, "enum");
        compiler_relax(compiler, schema, schema ? "enum" : "const");
        listed = false;
    }
    if (listed)
        add_listed(compiler, terms, tagged, &alternatives);
    else
        add_types(compiler, terms, context, &alternatives);
    int json = gbnf_rule(compiler->gbnf, &alternatives.json);
    int raw = gbnf_rule(compiler->gbnf, &alternatives.raw);
    if (!tagged)
        return json;
    struct buf body = {0};
    if (json != GBNF_NEVER)
        buf_printf(&body, "r%d r%d r%d", compiler->syntax->before_json, json,
                   compiler->syntax->after_json);
    if (raw != GBNF_NEVER) {
        gbnf_or(&body);
        buf_printf(&body, "r%d r%d r%d", compiler->syntax->before_text, raw,
                   compiler->syntax->after_text);
    }
    return gbnf_rule(compiler->gbnf, &body);
}
