#include "server/chat/jinja/builtin.h"

const struct builtin *builtin_find(const struct builtin *table, const struct str *name)
{
    for (; table->name; table++)
        if (str_is(name, table->name))
            return table;
    return NULL;
}

const struct builtin *builtin_filter(const struct str *name)
{
    const struct builtin *found = builtin_find(jinja_text_filters, name);
    if (!found)
        found = builtin_find(jinja_sequence_filters, name);
    return found ? found : builtin_find(jinja_number_filters, name);
}

const struct builtin *builtin_need(struct vm *vm, const struct builtin *builtin, const char *kind,
                                   const struct str *name)
{
    if (!builtin)
        vm_fail(vm, "the %s '%.*s' is not supported", kind, STR_ARGS(name));
    return builtin;
}

static void bind_parameters(struct vm *vm, const struct builtin *builtin, struct call *call)
{
    const struct seq *positional = call->all.positional;
    size_t bound = 0;
    for (size_t i = 0; i < BUILTIN_PARAMETERS_MAX && builtin->parameters[i]; i++) {
        if (i < positional->count)
            call->arg[i] = positional->items[i];
        else
            call->arg[i] = dict_get_named(vm, call->all.named, builtin->parameters[i]);
        bound += call->arg[i].type != T_MISSING;
    }
    if (bound != positional->count + (call->all.named ? call->all.named->count : 0))
        vm_fail(vm, "'%s' was given an argument that it does not take", builtin->name);
}

struct value builtin_call(struct vm *vm, const struct builtin *builtin, struct value self,
                          struct arguments arguments)
{
    vm_descend(vm);
    struct call call = {.self = self, .all = arguments, .variant = builtin->variant};
    if (!builtin->parameters[0] || builtin->parameters[0][0] != '*')
        bind_parameters(vm, builtin, &call);
    return builtin->run(vm, &call);
}

struct value builtin_bind(struct vm *vm, const struct builtin *builtin, struct value self)
{
    struct callable *callable = heap_alloc(vm, OBJECT_CALLABLE, sizeof *callable, 0);
    callable->builtin = builtin;
    callable->self = self;
    return (struct value){.type = T_FUNCTION, .callable = callable};
}
