#include "server/chat/jinja/eval.h"

struct value macro_define(struct vm *vm, struct dict *scope, const struct node *node)
{
    struct value macro = builtin_bind(vm, NULL, DICT(scope));
    macro.type = T_MACRO;
    macro.callable->macro = node;
    return value_pin(vm, macro);
}

/* Whether a parameter that no positional argument filled is called `name`. */
static bool takes_keyword(struct vm *vm, const struct node *macro, size_t filled, struct value name)
{
    size_t i = 0;
    for (const struct node *parameter = macro->items; parameter; parameter = parameter->next)
        if (i++ >= filled && value_equal(vm, parameter->value, name))
            return true;
    return false;
}

static void bind_keywords(struct vm *vm, struct dict *scope, const struct node *macro,
                          struct arguments arguments)
{
    struct dict *extra = NULL;
    if (macro->uses & USES_KWARGS) {
        extra = dict_new(vm, NULL);
        dict_set(vm, scope, STR(str_borrow(vm, "kwargs")), DICT(extra));
    }
    for (size_t i = 0; arguments.named && i < arguments.named->count; i++) {
        struct dict_entry entry = arguments.named->entries[i];
        const struct str *name = value_need_str(vm, entry.key);
        if (takes_keyword(vm, macro, arguments.positional->count, entry.key) ||
            ((macro->uses & USES_CALLER) && str_is(name, "caller")))
            dict_set(vm, scope, entry.key, entry.value);
        else if (extra)
            dict_set(vm, extra, entry.key, entry.value);
        else
            vm_fail(vm, "the macro '%.*s' takes no argument '%.*s'", STR_ARGS(macro->value.str),
                    STR_ARGS(name));
    }
}

static void bind_positional(struct vm *vm, struct dict *scope, const struct node *macro,
                            const struct seq *values)
{
    size_t used = 0;
    for (const struct node *parameter = macro->items; parameter; parameter = parameter->next)
        dict_set(vm, scope, parameter->value,
                 used < values->count ? values->items[used++] : UNDEFINED(parameter->value.str));
    if (macro->uses & USES_VARARGS)
        dict_set(vm, scope, STR(str_borrow(vm, "varargs")),
                 SEQ(T_TUPLE, seq_view(vm, values, used, values->count)));
    else if (used < values->count)
        vm_fail(vm, "the macro '%.*s' takes at most %zu arguments", STR_ARGS(macro->value.str),
                used);
}

struct value macro_call(struct vm *vm, const struct callable *macro, struct arguments arguments)
{
    const struct node *node = macro->macro;
    struct dict *scope = execute_scope(vm, macro->self.dict);
    if (node->uses & USES_CALLER) {
        struct str *name = str_borrow(vm, "caller");
        dict_set(vm, scope, STR(name), UNDEFINED(name));
    }
    bind_positional(vm, scope, node, arguments.positional);
    bind_keywords(vm, scope, node, arguments);
    size_t i = 0;
    for (const struct node *parameter = node->items; parameter; parameter = parameter->next)
        if (i++ >= arguments.positional->count && parameter->left &&
            dict_get(vm, arguments.named, parameter->value).type == T_MISSING)
            dict_set(vm, scope, parameter->value, eval_node(vm, scope, parameter->left));
    struct str *out = heap_pin(vm, str_new(vm));
    execute_nodes(vm, scope, node->body, out);
    return STR(out);
}
