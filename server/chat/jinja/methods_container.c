#include "server/chat/jinja/builtin.h"

static struct value copy(struct vm *vm, const struct call *call)
{
    (void)vm;
    return call->self; /* neither can ever change */
}

static struct value count_equal(struct vm *vm, const struct call *call)
{
    int64_t count = 0;
    for (size_t i = 0; i < call->self.seq->count; i++)
        count += value_equal(vm, call->self.seq->items[i], call->arg[0]);
    return INT(count);
}

static struct value index_of(struct vm *vm, const struct call *call)
{
    for (size_t i = 0; i < call->self.seq->count; i++)
        if (value_equal(vm, call->self.seq->items[i], call->arg[0]))
            return INT(i);
    vm_fail(vm, "the value is not in the list");
}

const struct builtin jinja_seq_methods[] = {
    {"copy", copy, 0, {0}},
    {"count", count_equal, 0, {"value"}},
    {"index", index_of, 0, {"value"}},
    {0},
};

static struct value get(struct vm *vm, const struct call *call)
{
    return value_or(dict_get(vm, call->self.dict, call->arg[0]), value_or(call->arg[1], NONE));
}

static struct value view(struct vm *vm, const struct call *call)
{
    return SEQ(call->variant, dict_list(vm, call->self.dict, call->variant));
}

const struct builtin jinja_dict_methods[] = {
    {"get", get, 0, {"key", "default"}},
    {"items", view, T_ITEMS, {0}},
    {"keys", view, T_KEYS, {0}},
    {"values", view, T_VALUES, {0}},
    {"copy", copy, 0, {0}},
    {.name = "clear"},
    {.name = "pop"},
    {.name = "popitem"},
    {.name = "setdefault"},
    {.name = "update"},
    {0},
};
