#include "server/chat/jinja/eval.h"

enum {
    KEEP_PASSING = 1,
    BY_ATTRIBUTE = 2
};

static struct value length(struct vm *vm, const struct call *call)
{
    return INT(value_length(vm, call->self));
}

static struct value list(struct vm *vm, const struct call *call)
{
    return SEQ(T_LIST, value_iterate(vm, call->self));
}

static struct value first(struct vm *vm, const struct call *call)
{
    if (call->self.type == T_GENERATOR && call->self.seq->count > 0) {
        call->self.seq->count--;
        return *call->self.seq->items++;
    }
    if (call->self.type == T_STR)
        return access_item(vm, call->self, INT(0));
    return access_item(vm, list(vm, call), INT(0));
}

static struct value last(struct vm *vm, const struct call *call)
{
    if (call->self.type == T_GENERATOR)
        value_refuse(vm, "take the last item of", call->self);
    return access_item(vm, call->self.type == T_STR ? call->self : list(vm, call), INT(-1));
}

static struct value reverse(struct vm *vm, const struct call *call)
{
    if (call->self.type == T_STR)
        return access_slice(vm, call->self, NONE, NONE, INT(-1));
    return SEQ(call->self.type == T_GENERATOR ? T_LIST : T_GENERATOR,
               seq_reversed(vm, value_iterate(vm, call->self)));
}

static struct value items(struct vm *vm, const struct call *call)
{
    if (call->self.type == T_UNDEFINED)
        return SEQ(T_GENERATOR, seq_new(vm));
    if (call->self.type != T_DICT)
        value_refuse(vm, "take the items of", call->self);
    return SEQ(T_GENERATOR, dict_list(vm, call->self.dict, T_ITEMS));
}

static struct value join(struct vm *vm, const struct call *call)
{
    const struct seq *all = value_iterate(vm, call->self);
    struct str *out = str_new(vm);
    const struct str *glue =
        call->arg[0].type == T_MISSING ? str_new(vm) : print_str(vm, call->arg[0]);
    for (size_t i = 0; i < all->count; i++) {
        vm_charge(vm, 1);
        if (i > 0)
            str_add(vm, out, glue);
        str_add(vm, out, print_str(vm, access_path(vm, all->items[i], call->arg[1])));
    }
    return STR(out);
}

static struct value sum(struct vm *vm, const struct call *call)
{
    const struct seq *all = value_iterate(vm, call->self);
    struct value total = value_or(call->arg[1], INT(0));
    vm_charge(vm, all->count);
    for (size_t i = 0; i < all->count; i++)
        total = operate_binary(vm, OP_ADD, total, access_path(vm, all->items[i], call->arg[0]));
    return total;
}

/* What each item is compared by. */
static struct seq *api_keys_of(struct vm *vm, const struct seq *all, struct value case_sensitive,
                               struct value path)
{
    struct seq *keys = seq_new(vm);
    for (size_t i = 0; i < all->count; i++) {
        struct value key = access_path(vm, all->items[i], path);
        if (key.type == T_STR && !value_truth(case_sensitive))
            key = STR(str_recase(vm, key.str, STR_LOWER));
        seq_add(vm, keys, key);
    }
    return keys;
}

/* A key is a list here, since the attribute may be "a,b". */
static struct value sort(struct vm *vm, const struct call *call)
{
    const struct seq *all = value_iterate(vm, call->self);
    struct value attribute = call->arg[2];
    const struct seq *paths = &(struct seq){.items = &attribute, .count = 1};
    if (attribute.type == T_STR)
        paths = str_split(vm, attribute.str, STR(str_borrow(vm, ",")), -1, STR_LEFT);
    struct seq *keys = seq_new(vm);
    for (size_t i = 0; i < all->count; i++)
        seq_add(vm, keys, SEQ(T_LIST, seq_new(vm)));
    for (size_t p = 0; p < paths->count; p++) {
        const struct seq *column = api_keys_of(vm, all, call->arg[1], paths->items[p]);
        for (size_t i = 0; i < all->count; i++)
            seq_add(vm, keys->items[i].seq, column->items[i]);
    }
    return SEQ(T_LIST, seq_sorted(vm, all, keys, value_truth(call->arg[0])));
}

static struct value dictsort(struct vm *vm, const struct call *call)
{
    if (call->self.type != T_DICT)
        value_refuse(vm, "sort the items of", call->self);
    const struct str *by = value_need_str(vm, value_or(call->arg[1], STR(str_borrow(vm, "key"))));
    if (!str_is(by, "key") && !str_is(by, "value"))
        vm_fail(vm, "'dictsort' sorts by key or by value");
    const struct seq *pairs = dict_list(vm, call->self.dict, T_ITEMS);
    const struct seq *keys = api_keys_of(vm, pairs, call->arg[0], INT(str_is(by, "value")));
    return SEQ(T_LIST, seq_sorted(vm, pairs, keys, value_truth(call->arg[2])));
}

static struct value unique(struct vm *vm, const struct call *call)
{
    const struct seq *all = value_iterate(vm, call->self);
    const struct seq *keys = api_keys_of(vm, all, call->arg[0], call->arg[1]);
    struct dict *firsts = dict_new(vm, NULL);
    for (size_t i = 0; i < all->count; i++)
        if (dict_get(vm, firsts, keys->items[i]).type == T_MISSING)
            dict_set(vm, firsts, keys->items[i], all->items[i]);
    return SEQ(T_GENERATOR, dict_list(vm, firsts, T_VALUES));
}

/* The variant is the order that wins. */
static struct value extreme(struct vm *vm, const struct call *call)
{
    const struct seq *all = value_iterate(vm, call->self);
    const struct seq *keys = api_keys_of(vm, all, call->arg[0], call->arg[1]);
    size_t best = 0;
    for (size_t i = 1; i < all->count; i++)
        if (value_order(vm, keys->items[i], keys->items[best]) == call->variant)
            best = i;
    return all->count > 0 ? all->items[best] : UNDEFINED(NULL);
}

static struct value batch(struct vm *vm, const struct call *call)
{
    const struct seq *all = value_iterate(vm, call->self);
    int64_t width = value_need_int(vm, call->arg[0]);
    if (width < 1)
        vm_fail(vm, "'batch' needs a size of 1 or more");
    struct seq *rows = seq_new(vm);
    for (size_t i = 0; i < all->count; i += (size_t)width) {
        struct seq *row = seq_view(vm, all, i, MIN(i + (size_t)width, all->count));
        while (!value_is_unset(call->arg[1]) && row->count < (size_t)width)
            seq_add(vm, row, call->arg[1]);
        seq_add(vm, rows, SEQ(T_LIST, row));
    }
    return SEQ(T_GENERATOR, rows);
}

/* Unlike the other filters, map and select take any false value as empty. */
static const struct seq *items_or_none(struct vm *vm, struct value value)
{
    return value_truth(value) ? value_iterate(vm, value) : seq_new(vm);
}

/* Calls the filter or test that positional argument `at` names, with the arguments after it. */
static struct value call_named(struct vm *vm, const struct call *call, size_t at, bool is_test,
                               struct value subject)
{
    const struct seq *given = call->all.positional;
    const struct str *name = value_need_str(vm, at < given->count ? given->items[at] : MISSING);
    const struct builtin *found = is_test ? builtin_find(jinja_tests, name) : builtin_filter(name);
    struct seq rest = {
        .items = given->items + at + 1, .count = given->count - at - 1, .store = given->store};
    vm_charge(vm, 4);
    return builtin_call(vm, builtin_need(vm, found, is_test ? "test" : "filter", name), subject,
                        (struct arguments){&rest, call->all.named});
}

static struct value map(struct vm *vm, const struct call *call)
{
    const struct seq *all = items_or_none(vm, call->self);
    struct value path = dict_get_named(vm, call->all.named, "attribute");
    struct value fallback = dict_get_named(vm, call->all.named, "default");
    bool by_attribute = path.type != T_MISSING && call->all.positional->count == 0;
    struct seq *out = seq_new(vm);
    for (size_t i = 0; i < all->count; i++) {
        struct value item = by_attribute ? access_path(vm, all->items[i], path)
                                         : call_named(vm, call, 0, false, all->items[i]);
        bool replaced = by_attribute && item.type == T_UNDEFINED && !value_is_unset(fallback);
        seq_add(vm, out, replaced ? fallback : item);
    }
    return SEQ(T_GENERATOR, out);
}

static struct value choose(struct vm *vm, const struct call *call)
{
    const struct seq *all = items_or_none(vm, call->self);
    const struct seq *given = call->all.positional;
    size_t test_at = call->variant & BY_ATTRIBUTE ? 1 : 0;
    if (given->count < test_at)
        vm_fail(vm, "an attribute's name is missing");
    struct seq *out = seq_new(vm);
    vm_charge(vm, all->count);
    for (size_t i = 0; i < all->count; i++) {
        struct value verdict = access_path(vm, all->items[i], test_at ? given->items[0] : NONE);
        if (given->count > test_at)
            verdict = call_named(vm, call, test_at, true, verdict);
        if (value_truth(verdict) == (call->variant & KEEP_PASSING))
            seq_add(vm, out, all->items[i]);
    }
    return SEQ(T_GENERATOR, out);
}

const struct builtin jinja_sequence_filters[] = {
    {"batch", batch, 0, {"linecount", "fill_with"}},
    {"count", length, 0, {0}},
    {"dictsort", dictsort, 0, {"case_sensitive", "by", "reverse"}},
    {"first", first, 0, {0}},
    {"items", items, 0, {0}},
    {"join", join, 0, {"d", "attribute"}},
    {"last", last, 0, {0}},
    {"length", length, 0, {0}},
    {"list", list, 0, {0}},
    {"map", map, 0, {"*"}},
    {"max", extreme, 1, {"case_sensitive", "attribute"}},
    {"min", extreme, -1, {"case_sensitive", "attribute"}},
    {"reject", choose, 0, {"*"}},
    {"rejectattr", choose, BY_ATTRIBUTE, {"*"}},
    {"reverse", reverse, 0, {0}},
    {"select", choose, KEEP_PASSING, {"*"}},
    {"selectattr", choose, KEEP_PASSING | BY_ATTRIBUTE, {"*"}},
    {"sort", sort, 0, {"reverse", "case_sensitive", "attribute"}},
    {"sum", sum, 0, {"attribute", "start"}},
    {"unique", unique, 0, {"case_sensitive", "attribute"}},
    {0},
};
