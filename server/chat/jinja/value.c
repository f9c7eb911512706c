#include "server/chat/jinja/value.h"

#include <math.h>
#include <string.h>

#include "server/chat/jinja/eval.h"
#include "server/chat/jinja/str.h"

const char *value_type_name(struct value value)
{
    static const char *const names[] = {
        [T_MISSING] = "a missing argument",
        [T_NONE] = "none",
        [T_BOOL] = "a boolean",
        [T_INT] = "an integer",
        [T_FLOAT] = "a float",
        [T_UNDEFINED] = "an undefined value",
        [T_STR] = "a string",
        [T_LIST] = "a list",
        [T_TUPLE] = "a tuple",
        [T_RANGE] = "a range",
        [T_KEYS] = "dict_keys",
        [T_VALUES] = "dict_values",
        [T_ITEMS] = "dict_items",
        [T_GENERATOR] = "a generator",
        [T_DICT] = "a dict",
        [T_NAMESPACE] = "a namespace",
        [T_LOOP] = "a loop",
        [T_MACRO] = "a macro",
        [T_FUNCTION] = "a function",
    };
    return names[value.type];
}

void value_refuse(struct vm *vm, const char *action, struct value value)
{
    if (value.type == T_UNDEFINED && value.str)
        vm_fail(vm, "cannot %s '%.*s', which is undefined", action, STR_ARGS(value.str));
    vm_fail(vm, "cannot %s %s", action, value_type_name(value));
}

int64_t value_need_int(struct vm *vm, struct value value)
{
    if (!value_is_int(value))
        value_refuse(vm, "take an integer from", value);
    return value.integer;
}

double value_need_real(struct vm *vm, struct value value)
{
    if (!value_is_number(value))
        value_refuse(vm, "take a number from", value);
    return value.type == T_FLOAT ? value.real : (double)value.integer;
}

struct str *value_need_str(struct vm *vm, struct value value)
{
    if (value.type != T_STR)
        value_refuse(vm, "take a string from", value);
    return value.str;
}

bool value_truth(struct value value)
{
    if (value_is_int(value))
        return value.integer != 0;
    if (value_is_seq(value))
        return value.type == T_GENERATOR || value.seq->count > 0;
    switch (value.type) {
    case T_FLOAT:
        return value.real != 0;
    case T_STR:
        return value.str->size_bytes > 0;
    case T_DICT:
        return value.dict->count > 0;
    default:
        return value.type > T_DICT;
    }
}

static int order_numbers(struct value a, struct value b)
{
    long double x = a.type == T_FLOAT ? (long double)a.real : (long double)a.integer;
    long double y = b.type == T_FLOAT ? (long double)b.real : (long double)b.integer;
    return isunordered(x, y) ? 2 : (x > y) - (x < y);
}

static size_t shared_prefix(struct vm *vm, const struct seq *a, const struct seq *b)
{
    size_t i = 0;
    while (i < a->count && i < b->count && value_equal(vm, a->items[i], b->items[i]))
        i++;
    return i;
}

static bool dicts_equal(struct vm *vm, const struct dict *a, const struct dict *b)
{
    if (a->count != b->count)
        return false;
    for (size_t i = 0; i < a->count; i++)
        if (!value_equal(vm, a->entries[i].value, dict_get(vm, b, a->entries[i].key)))
            return false;
    return true;
}

bool value_equal(struct vm *vm, struct value a, struct value b)
{
    vm_descend(vm);
    if (value_is_number(a) && value_is_number(b))
        return order_numbers(a, b) == 0;
    if (a.type != b.type)
        return false;
    if (a.type <= T_UNDEFINED || a.object == b.object)
        return true;
    if (a.type == T_STR)
        return a.str->size_bytes == b.str->size_bytes && str_has_at(vm, a.str, 0, b.str);
    if (a.type == T_DICT)
        return dicts_equal(vm, a.dict, b.dict);
    return value_is_seq(a) && a.type != T_GENERATOR && a.seq->count == b.seq->count &&
           shared_prefix(vm, a.seq, b.seq) == a.seq->count;
}

int value_order(struct vm *vm, struct value a, struct value b)
{
    vm_descend(vm);
    if (value_is_number(a) && value_is_number(b))
        return order_numbers(a, b);
    if (a.type == T_STR && b.type == T_STR) {
        size_t size_bytes = MIN(a.str->size_bytes, b.str->size_bytes);
        vm_charge_bytes(vm, size_bytes);
        int order = memcmp(a.str->data, b.str->data, size_bytes);
        return order ? order_numbers(INT(order), INT(0))
                     : order_numbers(INT(a.str->size_bytes), INT(b.str->size_bytes));
    }
    if (a.type != b.type || (a.type != T_LIST && a.type != T_TUPLE))
        vm_fail(vm, "cannot order %s and %s", value_type_name(a), value_type_name(b));
    size_t i = shared_prefix(vm, a.seq, b.seq);
    if (i < a.seq->count && i < b.seq->count)
        return value_order(vm, a.seq->items[i], b.seq->items[i]);
    return order_numbers(INT(a.seq->count), INT(b.seq->count));
}

size_t value_length(struct vm *vm, struct value value)
{
    if (value_is_seq(value) && value.type != T_GENERATOR)
        return value.seq->count;
    switch (value.type) {
    case T_UNDEFINED:
        return 0;
    case T_STR:
        return str_length(vm, value.str);
    case T_DICT:
        return value.dict->count;
    case T_LOOP:
        return loop_length(vm, value.loop);
    default:
        value_refuse(vm, "take the length of", value);
    }
}

struct seq *value_iterate(struct vm *vm, struct value value)
{
    if (value.type == T_GENERATOR) {
        struct seq *rest = seq_view(vm, value.seq, 0, value.seq->count);
        value.seq->count = 0;
        return rest;
    }
    if (value_is_seq(value))
        return value.seq;
    if (value.type == T_DICT)
        return dict_list(vm, value.dict, T_KEYS);
    struct seq *items = seq_new(vm);
    if (value.type == T_STR) {
        for (size_t at = 0; at < value.str->size_bytes;) {
            size_t start = at;
            str_next(value.str, &at);
            struct str *letter = str_view(vm, value.str, start, at);
            letter->markup = false;
            seq_add(vm, items, STR(letter));
        }
    } else if (value.type != T_UNDEFINED) {
        value_refuse(vm, "loop over", value);
    }
    return items;
}
