/* Python's operators. */
#include <math.h>

#include "server/chat/jinja/eval.h"

static bool power_overflows(int64_t base, int64_t exponent, int64_t *out)
{
    for (*out = 1; exponent > 0; exponent /= 2)
        if ((exponent % 2 && __builtin_mul_overflow(*out, base, out)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return true;
    return false;
}

static bool integers_overflow(enum operation operation, int64_t a, int64_t b, int64_t *out)
{
    switch (operation) {
    case OP_ADD:
        return __builtin_add_overflow(a, b, out);
    case OP_SUBTRACT:
        return __builtin_sub_overflow(a, b, out);
    case OP_MULTIPLY:
        return __builtin_mul_overflow(a, b, out);
    case OP_POWER:
        return power_overflows(a, b, out);
    default:
        if (b == 0 || (a == INT64_MIN && b == -1))
            return true;
        bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
        *out = operation == OP_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
        return false;
    }
}

static double operate_reals(enum operation operation, double a, double b)
{
    switch (operation) {
    case OP_ADD:
        return a + b;
    case OP_SUBTRACT:
        return a - b;
    case OP_MULTIPLY:
        return a * b;
    case OP_DIVIDE:
        return a / b;
    case OP_POWER:
        return pow(a, b);
    default:
        break;
    }
    double rest = fmod(a, b);
    if (rest != 0 && (rest < 0) != (b < 0))
        rest += b;
    return operation == OP_MODULO ? copysign(rest, b) : copysign(round((a - rest) / b), a / b);
}

static struct value operate_numbers(struct vm *vm, enum operation operation, struct value a,
                                    struct value b)
{
    bool inverts = operation == OP_POWER && value_need_real(vm, b) < 0;
    bool divides = operation == OP_DIVIDE || operation == OP_FLOOR_DIVIDE || operation == OP_MODULO;
    if ((divides && !value_truth(b)) || (inverts && !value_truth(a)))
        vm_fail(vm, "division by zero");
    if (a.type == T_FLOAT || b.type == T_FLOAT || operation == OP_DIVIDE || inverts)
        return FLOAT(operate_reals(operation, value_need_real(vm, a), value_need_real(vm, b)));
    int64_t result;
    if (integers_overflow(operation, a.integer, b.integer, &result))
        vm_fail(vm, "integers beyond 64 bits are not supported");
    return INT(result);
}

static struct value concatenate(struct vm *vm, struct str *a, struct str *b, bool markup)
{
    if (markup) {
        a = print_escaped(vm, a);
        b = print_escaped(vm, b);
    }
    struct str *out = str_marked(vm, a->size_bytes > 0 ? a : b, markup);
    if (a->size_bytes > 0)
        str_add(vm, out, b);
    /* Or taking the length of a growing string would count all of it each time. */
    if (a->char_count > 0 && a->store)
        out->char_count = a->char_count + str_length(vm, b);
    return STR(out);
}

static bool is_list_or_tuple(struct value value)
{
    return value.type == T_LIST || value.type == T_TUPLE;
}

static struct value repeat(struct vm *vm, struct value piece, int64_t count)
{
    if (piece.type == T_STR) {
        struct str *out = str_view(vm, piece.str, 0, 0);
        str_repeat(vm, out, piece.str, count);
        return STR(out);
    }
    if (!is_list_or_tuple(piece))
        value_refuse(vm, "repeat", piece);
    struct seq *out = seq_new(vm);
    for (; count > 0 && piece.seq->count > 0; count--)
        seq_extend(vm, out, piece.seq->items, piece.seq->count);
    return SEQ(piece.type, out);
}

struct value operate_binary(struct vm *vm, enum operation operation, struct value a, struct value b)
{
    if (operation == OP_CONCAT)
        return concatenate(vm, print_str(vm, a), print_str(vm, b), false);
    if (value_is_number(a) && value_is_number(b))
        return operate_numbers(vm, operation, a, b);
    if (operation == OP_ADD && a.type == T_STR && b.type == T_STR)
        return concatenate(vm, a.str, b.str, a.str->markup || b.str->markup);
    if (operation == OP_ADD && a.type == b.type && is_list_or_tuple(a)) {
        struct seq *out = seq_view(vm, a.seq, 0, a.seq->count);
        seq_extend(vm, out, b.seq->items, b.seq->count);
        return SEQ(a.type, out);
    }
    if (operation == OP_MODULO && a.type == T_STR)
        return STR(format_percent(vm, a.str, b));
    if (operation == OP_MULTIPLY && (value_is_int(a) || value_is_int(b)))
        return value_is_int(a) ? repeat(vm, b, a.integer) : repeat(vm, a, b.integer);
    if (a.type == T_UNDEFINED || b.type == T_UNDEFINED)
        value_refuse(vm, "compute with", a.type == T_UNDEFINED ? a : b);
    vm_fail(vm, "cannot %s %s and %s", operation == OP_ADD ? "add" : "compute with",
            value_type_name(a), value_type_name(b));
}

static bool contains(struct vm *vm, struct value whole, struct value part)
{
    if (whole.type == T_STR)
        return str_find(vm, whole.str, 0, value_need_str(vm, part)) != STR_NOWHERE;
    if (whole.type == T_DICT)
        return dict_get(vm, whole.dict, part).type != T_MISSING;
    const struct seq *items = value_iterate(vm, whole);
    for (size_t i = 0; i < items->count; i++) {
        if (!value_equal(vm, items->items[i], part))
            continue;
        if (whole.type == T_GENERATOR) {
            whole.seq->items += i + 1;
            whole.seq->count = items->count - i - 1;
        }
        return true;
    }
    return false;
}

bool operate_compare(struct vm *vm, enum operation operation, struct value a, struct value b)
{
    if (operation == OP_EQUAL || operation == OP_UNEQUAL)
        return value_equal(vm, a, b) == (operation == OP_EQUAL);
    if (operation == OP_IN || operation == OP_NOT_IN)
        return contains(vm, b, a) == (operation == OP_IN);
    int order = value_order(vm, a, b);
    if (order == 0)
        return operation == OP_AT_MOST || operation == OP_AT_LEAST;
    return order == (operation == OP_LESS || operation == OP_AT_MOST ? -1 : 1);
}
