/* Attributes, items and slices, by the sandbox's rules. */
#include <ctype.h>

#include "server/chat/jinja/eval.h"

struct value access_member(struct vm *vm, struct value owner, struct str *name)
{
    const struct builtin *method = NULL;
    switch (owner.type) {
    case T_UNDEFINED:
        value_refuse(vm, "look inside", owner);
    case T_NAMESPACE:
        return name->size_bytes > 0 && name->data[0] == '_' ? MISSING
                                                            : dict_get(vm, owner.dict, STR(name));
    case T_LOOP:
        return loop_attribute(vm, owner, name);
    case T_STR:
        method = builtin_find(jinja_str_methods, name);
        break;
    case T_LIST:
    case T_TUPLE:
        method = builtin_find(jinja_seq_methods, name);
        break;
    case T_DICT:
        method = builtin_find(jinja_dict_methods, name);
        break;
    default:
        break;
    }
    if (!method)
        return MISSING;
    return method->run ? builtin_bind(vm, method, owner) : UNDEFINED(name);
}

struct value access_attribute(struct vm *vm, struct value owner, struct str *name)
{
    struct value found = access_member(vm, owner, name);
    if (found.type == T_MISSING && owner.type == T_DICT)
        found = dict_get(vm, owner.dict, STR(name));
    return value_or(found, UNDEFINED(name));
}

static bool is_indexed(struct value value)
{
    return value.type >= T_STR && value.type <= T_RANGE;
}

static struct value item_at(struct vm *vm, struct value owner, int64_t index)
{
    int64_t length = (int64_t)value_length(vm, owner);
    if (index < -length || index >= length)
        return MISSING;
    size_t position = (size_t)(index < 0 ? index + length : index);
    if (owner.type != T_STR)
        return owner.seq->items[position];
    size_t start = str_offset(vm, owner.str, position);
    return STR(str_view(vm, owner.str, start, str_offset(vm, owner.str, position + 1)));
}

struct value access_item(struct vm *vm, struct value owner, struct value key)
{
    struct value found = MISSING;
    if (owner.type == T_UNDEFINED)
        value_refuse(vm, "look inside", owner);
    if (owner.type == T_DICT && key.type != T_LIST && key.type != T_DICT)
        found = dict_get(vm, owner.dict, key);
    else if (is_indexed(owner) && value_is_int(key))
        found = item_at(vm, owner, key.integer);
    if (found.type == T_MISSING && key.type == T_STR)
        found = access_member(vm, owner, key.str);
    return value_or(found, UNDEFINED(key.type == T_STR ? key.str : NULL));
}

/* A step of a path that is all digits is an index. */
static struct value step_key(struct value step)
{
    int64_t index = 0;
    for (size_t i = 0; i < step.str->size_bytes; i++) {
        if (!isdigit((unsigned char)step.str->data[i]) || index > INT32_MAX)
            return step;
        index = 10 * index + step.str->data[i] - '0';
    }
    return step.str->size_bytes > 0 ? INT(index) : step;
}

struct value access_path(struct vm *vm, struct value owner, struct value path)
{
    if (value_is_unset(path))
        return owner;
    if (path.type != T_STR)
        return access_item(vm, owner, path);
    struct str dot = {.data = ".", .size_bytes = 1};
    if (str_find(vm, path.str, 0, &dot) == STR_NOWHERE)
        return access_item(vm, owner, step_key(path));
    const struct seq *steps = str_split(vm, path.str, STR(&dot), -1, STR_LEFT);
    for (size_t i = 0; i < steps->count; i++)
        owner = access_item(vm, owner, step_key(steps->items[i]));
    return owner;
}

static int64_t slice_bound(struct vm *vm, struct value bound, int64_t length, bool backward,
                           bool is_stop)
{
    int64_t lowest = backward ? -1 : 0;
    if (value_is_unset(bound))
        return is_stop == backward ? lowest : lowest + length;
    int64_t index = value_need_int(vm, bound);
    return index < 0 ? MAX(index + length, lowest) : MIN(index, lowest + length);
}

struct value access_slice(struct vm *vm, struct value owner, struct value start, struct value stop,
                          struct value step)
{
    if (!is_indexed(owner))
        value_refuse(vm, "slice", owner);
    int64_t length = (int64_t)value_length(vm, owner);
    int64_t stride = value_is_unset(step) ? 1 : value_need_int(vm, step);
    if (stride == 0)
        vm_fail(vm, "a slice's step cannot be zero");
    int64_t from = slice_bound(vm, start, length, stride < 0, false);
    int64_t to = slice_bound(vm, stop, length, stride < 0, true);
    if (stride == 1 && owner.type == T_STR)
        return STR(str_view(vm, owner.str, str_offset(vm, owner.str, (size_t)from),
                            str_offset(vm, owner.str, (size_t)to)));
    if (stride == 1)
        return SEQ(owner.type, seq_view(vm, owner.seq, (size_t)from, (size_t)to));

    const struct seq *items = value_iterate(vm, owner);
    struct value out =
        owner.type == T_STR ? STR(str_view(vm, owner.str, 0, 0)) : SEQ(owner.type, seq_new(vm));
    for (; stride < 0 ? from > to : from < to; from += MAX(MIN(stride, length), -length)) {
        if (owner.type == T_STR)
            str_add(vm, out.str, items->items[from].str);
        else
            seq_add(vm, out.seq, items->items[from]);
    }
    return out;
}
