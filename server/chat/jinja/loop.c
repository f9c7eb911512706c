/* `for`, and the `loop` variable. */
#include "server/chat/jinja/eval.h"

/* Whether there is an item at `index`. A loop's filter runs only as far as it must, since it may
 * read a namespace that the body changes. */
static bool has_item(struct vm *vm, struct loop *loop, size_t index)
{
    while (index >= loop->items->count && loop->source_at < loop->source->count) {
        size_t pin_count = vm->pin_count;
        struct value item = loop->source->items[loop->source_at++];
        struct dict *scope = execute_scope(vm, loop->scope);
        execute_assign(vm, scope, loop->node->left, item);
        if (value_truth(eval_node(vm, scope, loop->node->condition)))
            seq_add(vm, loop->items, item);
        heap_collect(vm);
        vm->pin_count = pin_count;
    }
    return index < loop->items->count;
}

/* has_item for callers that may hold values without a pin. */
static bool look_ahead(struct vm *vm, struct loop *loop, size_t index)
{
    vm->collect_holds++;
    bool found = has_item(vm, loop, index);
    vm->collect_holds--;
    return found;
}

size_t loop_length(struct vm *vm, struct loop *loop)
{
    look_ahead(vm, loop, SIZE_MAX);
    return loop->items->count;
}

enum flow loop_run(struct vm *vm, struct dict *scope, const struct node *node, struct value source,
                   int64_t depth, struct str *out)
{
    static const struct str name = {
        .object.marked = true, .data = "loop", .size_bytes = 4, .char_count = 4};
    struct loop *loop = heap_pin(vm, heap_alloc(vm, OBJECT_LOOP, sizeof *loop, 0));
    loop->node = node;
    loop->scope = scope;
    loop->depth = depth;
    loop->source = value_iterate(vm, source);
    loop->items = node->condition ? seq_new(vm) : loop->source;
    loop->source_at = node->condition ? 0 : loop->source->count;

    /* As in Jinja, `else` runs unless some pass reached the end of the body. */
    bool completed = false;
    size_t pin_count = vm->pin_count;
    enum flow flow = FLOW_ON;
    for (size_t i = 0; flow != FLOW_BREAK && has_item(vm, loop, i); i++) {
        struct dict *inner = execute_scope(vm, scope);
        loop->index = i;
        dict_set(vm, inner, STR((struct str *)&name), (struct value){.type = T_LOOP, .loop = loop});
        execute_assign(vm, inner, node->left, loop->items->items[i]);
        flow = execute_nodes(vm, inner, node->body, out);
        completed |= flow == FLOW_ON;
        vm->pin_count = pin_count;
    }
    if (completed || !node->otherwise)
        return FLOW_ON;
    return execute_nodes(vm, execute_scope(vm, scope), node->otherwise, out);
}

struct value loop_recurse(struct vm *vm, const struct loop *loop, struct arguments arguments)
{
    if (!loop->node->recursive || arguments.positional->count != 1)
        vm_fail(vm, "only a recursive loop can be called, and with one argument");
    struct str *out = heap_pin(vm, str_new(vm));
    loop_run(vm, loop->scope, loop->node, arguments.positional->items[0], loop->depth + 1, out);
    return STR(out);
}

static struct value cycle(struct vm *vm, const struct call *call)
{
    const struct seq *choices = call->all.positional;
    if (choices->count == 0)
        vm_fail(vm, "'cycle' needs items");
    return choices->items[call->self.loop->index % choices->count];
}

static struct value changed(struct vm *vm, const struct call *call)
{
    struct value now =
        SEQ(T_TUPLE, seq_view(vm, call->all.positional, 0, call->all.positional->count));
    bool same = value_equal(vm, now, call->self.loop->last_changed);
    call->self.loop->last_changed = now;
    return BOOL(!same);
}

struct value loop_attribute(struct vm *vm, struct value loop, const struct str *name)
{
    static const struct builtin methods[] = {
        {"cycle", cycle, 0, {"*"}}, {"changed", changed, 0, {"*"}}, {0}};
    struct loop *state = loop.loop;
    size_t index = state->index;
    if (str_is(name, "index0") || str_is(name, "index"))
        return INT(index + str_is(name, "index"));
    if (str_is(name, "first"))
        return BOOL(index == 0);
    if (str_is(name, "last"))
        return BOOL(!look_ahead(vm, state, index + 1));
    if (str_is(name, "length"))
        return INT(loop_length(vm, state));
    if (str_is(name, "revindex0") || str_is(name, "revindex"))
        return INT(loop_length(vm, state) - index - str_is(name, "revindex0"));
    if (str_is(name, "depth0") || str_is(name, "depth"))
        return INT(state->depth - str_is(name, "depth0"));
    if (str_is(name, "previtem"))
        return index > 0 ? state->items->items[index - 1] : MISSING;
    if (str_is(name, "nextitem"))
        return look_ahead(vm, state, index + 1) ? state->items->items[index + 1] : MISSING;
    const struct builtin *method = builtin_find(methods, name);
    return method ? builtin_bind(vm, method, loop) : MISSING;
}
