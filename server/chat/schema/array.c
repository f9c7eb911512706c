/* Arrays: tuples, counts, and unique items from a short list. */
#include "server/chat/schema/compiler.h"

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
        if (tuple && !own && !rest && index >= terms_count(terms, "Items").min)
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
        item = gbnf_rulef(gbnf, "r%d r%d", index > 0 ? compiler->comma : compiler->space, item);
    if (!in_tuple && index > 0)
        return gbnf_repeat(gbnf, item, MAX(count.min - index, 0),
                           count.max == GBNF_UNBOUNDED ? count.max : count.max - index);
    struct buf body = {0};
    if (index >= count.min)
        buf_puts(&body, "\"\"");
    if (++compiler->depth > COMPILE_DEPTH_MAX && index >= COMPILE_DEPTH_MAX / 2)
        compiler_refuse(compiler, terms->schemas[0], "", "is too long a tuple");
    int rest = item == GBNF_NEVER ? item : items_rule(compiler, terms, count, index + 1, context);
    compiler->depth--;
    if (rest != GBNF_NEVER) {
        gbnf_or(&body);
        buf_printf(&body, "r%d r%d", item, rest);
    }
    return gbnf_rule(gbnf, &body);
}

static bool asks_for_unique(const struct terms *terms)
{
    for (size_t i = 0; i < terms->count; i++)
        if (cJSON_IsTrue(json_get(terms->schemas[i], "uniqueItems")))
            return true;
    return false;
}

/* Each of the few `values` at most once. */
static int selection_rule(struct compiler *compiler, const struct listed *values,
                          struct count_range count)
{
    struct arrangement list = {.comma = compiler->comma, .count = count};
    for (size_t i = 0; i < values->count; i++)
        list.tracked[list.tracked_count++] =
            cJSON_IsString(listed_at(values, i))
                ? listed_strings_rule(compiler, values, i, i + 1, false)
                : listed_others_rule(compiler, values, i, i + 1);
    int items = arrangement_rule(compiler->gbnf, &list);
    struct buf body = {0};
    if (items != GBNF_NEVER)
        buf_printf(&body, "r%d r%d", compiler->space, items);
    if (count.min == 0) {
        gbnf_or(&body);
        buf_puts(&body, "\"\"");
    }
    return gbnf_rule(compiler->gbnf, &body);
}

static int inside_rule(struct compiler *compiler, const struct terms *terms,
                       struct count_range count, struct context context)
{
    struct listed values = {0};
    bool listed = false;
    if (asks_for_unique(terms)) {
        bool in_tuple = false;
        struct terms item = terms_of_item(compiler, terms, 0, &in_tuple);
        listed = !in_tuple && listed_add(compiler, &values, &item);
    }
    if (listed && (count.max == GBNF_UNBOUNDED || count.max > (int64_t)values.count))
        count.max = (int64_t)values.count;
    if (count.max - count.min > GBNF_COUNT_STEP) {
        if (context.readings > READINGS_MAX)
            count.max = GBNF_UNBOUNDED;
        context.readings = MIN(context.readings * 4, READINGS_MAX + 1);
    }
    int rule = GBNF_NEVER;
    if (listed && values.count <= arrangement_room(compiler->gbnf, 0))
        rule = selection_rule(compiler, &values, count);
    else if (count.max == GBNF_UNBOUNDED || count.max >= count.min)
        rule = items_rule(compiler, terms, count, 0, context);
    buf_free(&values.pointers);
    return rule;
}

int array_rule(struct compiler *compiler, const struct terms *terms, struct context context)
{
    int items = inside_rule(compiler, terms, terms_count(terms, "Items"),
                            (struct context){.readings = context.readings});
    if (items == GBNF_NEVER)
        return GBNF_NEVER;
    return gbnf_rulef(compiler->gbnf, "\"[\" r%d r%d \"]\"", items, compiler->space);
}
