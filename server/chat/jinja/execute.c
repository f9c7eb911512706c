/* Statements. */
#include "server/chat/jinja/eval.h"

struct dict *execute_scope(struct vm *vm, struct dict *outer)
{
    return heap_pin(vm, dict_new(vm, outer));
}

void execute_assign(struct vm *vm, struct dict *scope, const struct node *target,
                    struct value value)
{
    vm_descend(vm);
    if (target->kind == NODE_NAME) {
        dict_set(vm, scope, target->value, value);
    } else if (target->kind == NODE_ATTRIBUTE) {
        struct value owner = eval_node(vm, scope, target->left);
        if (owner.type != T_NAMESPACE)
            value_refuse(vm, "set an attribute of", owner);
        dict_set(vm, owner.dict, target->value, value);
    } else {
        const struct seq *values = value_iterate(vm, value);
        size_t used = 0;
        for (target = target->items; target && used < values->count; target = target->next)
            execute_assign(vm, scope, target, values->items[used++]);
        if (target || used < values->count)
            vm_fail(vm, "too %s values to unpack", target ? "few" : "many");
    }
}

static enum flow execute_if(struct vm *vm, struct dict *scope, const struct node *node,
                            struct str *out)
{
    bool holds = value_truth(eval_node(vm, scope, node->condition));
    return execute_nodes(vm, scope, holds ? node->body : node->otherwise, out);
}

static enum flow execute_capture(struct vm *vm, struct dict *scope, const struct node *node,
                                 struct str *out)
{
    struct dict *inner = execute_scope(vm, scope);
    struct str *text = heap_pin(vm, str_new(vm));
    enum flow flow = execute_nodes(vm, inner, node->body, text);
    if (flow != FLOW_ON)
        return flow;
    struct value value = eval_filters(vm, inner, node->right, STR(text));
    if (node->left)
        execute_assign(vm, scope, node->left, value);
    else
        str_add(vm, out, value_need_str(vm, value));
    return FLOW_ON;
}

static enum flow execute_with(struct vm *vm, struct dict *scope, const struct node *node,
                              struct str *out)
{
    struct dict *inner = execute_scope(vm, scope);
    for (const struct node *binding = node->items; binding; binding = binding->next)
        execute_assign(vm, inner, binding->left, eval_node(vm, scope, binding->right));
    return execute_nodes(vm, inner, node->body, out);
}

static enum flow execute(struct vm *vm, struct dict *scope, const struct node *node,
                         struct str *out)
{
    switch (node->kind) {
    case NODE_PRINT:
        str_add(vm, out, print_str(vm, eval_node(vm, scope, node->right)));
        return FLOW_ON;
    case NODE_IF:
        return execute_if(vm, scope, node, out);
    case NODE_FOR:
        return loop_run(vm, scope, node, eval_node(vm, scope, node->right), 1, out);
    case NODE_SET:
        execute_assign(vm, scope, node->left, eval_node(vm, scope, node->right));
        return FLOW_ON;
    case NODE_CAPTURE:
        return execute_capture(vm, scope, node, out);
    case NODE_WITH:
        return execute_with(vm, scope, node, out);
    case NODE_MACRO:
        dict_set(vm, scope, node->value, macro_define(vm, scope, node));
        return FLOW_ON;
    case NODE_CALL_BLOCK:
        str_add(
            vm, out,
            print_str(vm, eval_call(vm, scope, node->right, macro_define(vm, scope, node->left))));
        return FLOW_ON;
    default:
        return node->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
}

enum flow execute_nodes(struct vm *vm, struct dict *scope, const struct node *nodes,
                        struct str *out)
{
    vm_descend(vm);
    size_t pin_count = vm->pin_count;
    enum flow flow = FLOW_ON;
    heap_collect(vm);
    for (const struct node *node = nodes; node && flow == FLOW_ON; node = node->next) {
        flow = execute(vm, scope, node, out);
        vm->pin_count = pin_count;
        heap_collect(vm);
    }
    return flow;
}
