/* Expressions. */
#include "server/chat/jinja/eval.h"

static struct value look_up(struct vm *vm, const struct dict *scope, struct value name)
{
    for (; scope; scope = scope->outer) {
        vm_charge(vm, 1);
        struct value value = dict_get(vm, scope, name);
        if (value.type != T_MISSING)
            return value;
    }
    const struct builtin *global = builtin_find(jinja_globals, name.str);
    return global ? builtin_bind(vm, global, NONE) : UNDEFINED(name.str);
}

static struct dict *named_of(struct vm *vm, struct arguments *arguments)
{
    if (!arguments->named)
        arguments->named = heap_pin(vm, dict_new(vm, NULL));
    return arguments->named;
}

/* Also evaluates the items of a list. */
static struct arguments eval_arguments(struct vm *vm, struct dict *scope, const struct node *item)
{
    static const struct seq empty;
    if (!item)
        return (struct arguments){.positional = &empty};
    struct seq *positional = heap_pin(vm, seq_new(vm));
    struct arguments arguments = {.positional = positional};
    for (; item; item = item->next) {
        if (item->kind == NODE_KEYWORD) {
            struct value value = eval_node(vm, scope, item->left);
            dict_set(vm, named_of(vm, &arguments), item->value, value);
        } else if (item->kind == NODE_SPREAD_NAMED) {
            struct value value = eval_node(vm, scope, item->left);
            dict_update(vm, named_of(vm, &arguments), value);
        } else if (item->kind == NODE_SPREAD) {
            const struct seq *spread = value_iterate(vm, eval_node(vm, scope, item->left));
            seq_extend(vm, positional, spread->items, spread->count);
        } else {
            seq_add(vm, positional, eval_node(vm, scope, item));
        }
    }
    return arguments;
}

static struct value eval_builtin(struct vm *vm, struct dict *scope, const struct node *node,
                                 struct value subject)
{
    struct arguments arguments = eval_arguments(vm, scope, node->items);
    vm->line = node->line;
    const char *kind = node->kind == NODE_FILTER ? "filter" : "test";
    return builtin_call(vm, builtin_need(vm, node->builtin, kind, node->value.str), subject,
                        arguments);
}

struct value eval_filters(struct vm *vm, struct dict *scope, const struct node *filter,
                          struct value subject)
{
    vm_descend(vm);
    if (filter)
        subject = eval_builtin(vm, scope, filter, eval_filters(vm, scope, filter->left, subject));
    return value_pin(vm, subject);
}

struct value eval_call(struct vm *vm, struct dict *scope, const struct node *node,
                       struct value caller)
{
    struct value callee = eval_node(vm, scope, node->left);
    struct arguments arguments = eval_arguments(vm, scope, node->items);
    if (caller.type != T_MISSING)
        dict_set(vm, named_of(vm, &arguments), caller.callable->macro->value, caller);
    vm->line = node->line;
    switch (callee.type) {
    case T_FUNCTION:
        return builtin_call(vm, callee.callable->builtin, callee.callable->self, arguments);
    case T_MACRO:
        return macro_call(vm, callee.callable, arguments);
    case T_LOOP:
        return loop_recurse(vm, callee.loop, arguments);
    default:
        if (callee.type == T_UNDEFINED && node->left->kind == NODE_ATTRIBUTE)
            vm_fail(vm, "the method '%.*s' is not supported on this value",
                    STR_ARGS(node->left->value.str));
        value_refuse(vm, "call", callee);
    }
}

static struct value eval_collection(struct vm *vm, struct dict *scope, const struct node *node)
{
    const struct seq *items = eval_arguments(vm, scope, node->items).positional;
    if (node->kind != NODE_DICT)
        return SEQ(node->kind == NODE_LIST ? T_LIST : T_TUPLE,
                   seq_view(vm, items, 0, items->count));
    struct dict *dict = dict_new(vm, NULL);
    for (size_t i = 0; i < items->count; i += 2)
        dict_set(vm, dict, items->items[i], items->items[i + 1]);
    return DICT(dict);
}

static bool eval_comparisons(struct vm *vm, struct dict *scope, const struct node *link,
                             struct value left)
{
    for (; link; link = link->next) {
        struct value right = eval_node(vm, scope, link->right);
        if (!operate_compare(vm, link->operation, left, right))
            return false;
        left = right;
    }
    return true;
}

static struct value eval_slice(struct vm *vm, struct dict *scope, const struct node *bound,
                               struct value owner)
{
    struct value start = eval_node(vm, scope, bound);
    struct value stop = eval_node(vm, scope, bound->next);
    return access_slice(vm, owner, start, stop, eval_node(vm, scope, bound->next->next));
}

/* The nodes that start by evaluating their left side. */
static struct value eval_onto(struct vm *vm, struct dict *scope, const struct node *node,
                              struct value left)
{
    switch (node->kind) {
    case NODE_ATTRIBUTE:
        return access_attribute(vm, left, node->value.str);
    case NODE_INDEX:
        return access_item(vm, left, eval_node(vm, scope, node->right));
    case NODE_SLICE:
        return eval_slice(vm, scope, node->items, left);
    case NODE_NOT:
        return BOOL(!value_truth(left));
    case NODE_SIGN:
        if (!value_is_number(left))
            value_refuse(vm, "put a sign on", left);
        return operate_binary(vm, OP_MULTIPLY, left, INT(node->operation == OP_ADD ? 1 : -1));
    case NODE_BINARY:
        return operate_binary(vm, node->operation, left, eval_node(vm, scope, node->right));
    case NODE_COMPARE:
        return BOOL(eval_comparisons(vm, scope, node->items, left));
    case NODE_AND:
    case NODE_OR:
        return value_truth(left) == (node->kind == NODE_OR) ? left
                                                            : eval_node(vm, scope, node->right);
    default:
        return eval_builtin(vm, scope, node, left);
    }
}

struct value eval_node(struct vm *vm, struct dict *scope, const struct node *node)
{
    vm_descend(vm);
    vm->line = node->line;
    switch (node->kind) {
    case NODE_CONSTANT:
        return node->value;
    case NODE_NAME:
        return value_pin(vm, look_up(vm, scope, node->value));
    case NODE_LIST:
    case NODE_TUPLE:
    case NODE_DICT:
        return value_pin(vm, eval_collection(vm, scope, node));
    case NODE_CALL:
        return value_pin(vm, eval_call(vm, scope, node, MISSING));
    case NODE_CHOICE:
        if (value_truth(eval_node(vm, scope, node->condition)))
            return eval_node(vm, scope, node->left);
        return node->right ? eval_node(vm, scope, node->right) : UNDEFINED(NULL);
    default:
        return value_pin(vm, eval_onto(vm, scope, node, eval_node(vm, scope, node->left)));
    }
}
