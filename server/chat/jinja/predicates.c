/* Jinja's tests: what may follow `is`. */
#include "server/chat/jinja/eval.h"

#define TYPE(type) (1 << (type))

enum {
    NUMBERS = TYPE(T_BOOL) | TYPE(T_INT) | TYPE(T_FLOAT),
    SEQUENCES = TYPE(T_UNDEFINED) | TYPE(T_STR) | TYPE(T_LIST) | TYPE(T_TUPLE) | TYPE(T_RANGE) |
                TYPE(T_DICT),
    ITERABLES = SEQUENCES | TYPE(T_KEYS) | TYPE(T_VALUES) | TYPE(T_ITEMS) | TYPE(T_GENERATOR) |
                TYPE(T_LOOP),
    CALLABLES = TYPE(T_UNDEFINED) | TYPE(T_LOOP) | TYPE(T_MACRO) | TYPE(T_FUNCTION),
};

static struct value has_type(struct vm *vm, const struct call *call)
{
    (void)vm;
    return BOOL(TYPE(call->self.type) & call->variant);
}

static struct value is_boolean(struct vm *vm, const struct call *call)
{
    return BOOL(call->self.type == T_BOOL && value_equal(vm, call->self, BOOL(call->variant)));
}

static struct value compares(struct vm *vm, const struct call *call)
{
    if (call->arg[0].type == T_MISSING)
        value_refuse(vm, "compare with", MISSING);
    return BOOL(operate_compare(vm, call->variant, call->self, call->arg[0]));
}

static struct value same_as(struct vm *vm, const struct call *call)
{
    struct value a = call->self;
    struct value b = call->arg[0];
    if (a.type != b.type || a.type == T_UNDEFINED)
        return BOOL(false);
    return BOOL(a.type < T_UNDEFINED ? value_equal(vm, a, b) : a.object == b.object);
}

/* The variant is the remainder; the divisor is 2 unless given. */
static struct value leaves(struct vm *vm, const struct call *call)
{
    struct value rest = operate_binary(vm, OP_MODULO, call->self, value_or(call->arg[0], INT(2)));
    return BOOL(value_equal(vm, rest, INT(call->variant)));
}

static struct value has_case(struct vm *vm, const struct call *call)
{
    return BOOL(str_has_case(vm, print_str(vm, call->self), call->variant));
}

static struct value is_escaped(struct vm *vm, const struct call *call)
{
    (void)vm;
    return BOOL(call->self.type == T_STR && call->self.str->markup);
}

/* The variant is set for a test, and clear for a filter. */
static struct value names_builtin(struct vm *vm, const struct call *call)
{
    const struct str *name = print_str(vm, call->self);
    return BOOL(call->variant ? builtin_find(jinja_tests, name) : builtin_filter(name));
}

const struct builtin jinja_tests[] = {
    {"defined", has_type, ~TYPE(T_UNDEFINED), {0}},
    {"equalto", compares, OP_EQUAL, {"other"}},
    {"eq", compares, OP_EQUAL, {"other"}},
    {"==", compares, OP_EQUAL, {"other"}},
    {"ne", compares, OP_UNEQUAL, {"other"}},
    {"!=", compares, OP_UNEQUAL, {"other"}},
    {"lessthan", compares, OP_LESS, {"other"}},
    {"lt", compares, OP_LESS, {"other"}},
    {"<", compares, OP_LESS, {"other"}},
    {"le", compares, OP_AT_MOST, {"other"}},
    {"<=", compares, OP_AT_MOST, {"other"}},
    {"greaterthan", compares, OP_GREATER, {"other"}},
    {"gt", compares, OP_GREATER, {"other"}},
    {">", compares, OP_GREATER, {"other"}},
    {"ge", compares, OP_AT_LEAST, {"other"}},
    {">=", compares, OP_AT_LEAST, {"other"}},
    {"in", compares, OP_IN, {"seq"}},
    {"undefined", has_type, TYPE(T_UNDEFINED), {0}},
    {"none", has_type, TYPE(T_NONE), {0}},
    {"boolean", has_type, TYPE(T_BOOL), {0}},
    {"integer", has_type, TYPE(T_INT), {0}},
    {"float", has_type, TYPE(T_FLOAT), {0}},
    {"number", has_type, NUMBERS, {0}},
    {"string", has_type, TYPE(T_STR), {0}},
    {"mapping", has_type, TYPE(T_DICT), {0}},
    {"sequence", has_type, SEQUENCES, {0}},
    {"iterable", has_type, ITERABLES, {0}},
    {"callable", has_type, CALLABLES, {0}},
    {"true", is_boolean, true, {0}},
    {"false", is_boolean, false, {0}},
    {"sameas", same_as, 0, {"other"}},
    {"even", leaves, 0, {0}},
    {"odd", leaves, 1, {0}},
    {"divisibleby", leaves, 0, {"num"}},
    {"lower", has_case, STR_LOWER, {0}},
    {"upper", has_case, STR_UPPER, {0}},
    {"escaped", is_escaped, 0, {0}},
    {"filter", names_builtin, false, {0}},
    {"test", names_builtin, true, {0}},
    {0},
};
