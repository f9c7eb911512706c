#include <string.h>
#include <time.h>

#include "server/chat/jinja/builtin.h"

enum {
    RANGE_MAX = 100000
}; /* the sandbox's own limit */

static struct value range(struct vm *vm, const struct call *call)
{
    bool has_start = call->arg[1].type != T_MISSING;
    int64_t at = has_start ? value_need_int(vm, call->arg[0]) : 0;
    int64_t stop = value_need_int(vm, call->arg[has_start]);
    int64_t step = value_need_int(vm, value_or(call->arg[2], INT(1)));
    if (step == 0)
        vm_fail(vm, "a range's step cannot be zero");
    struct seq *numbers = seq_new(vm);
    while (step > 0 ? at < stop : at > stop) {
        if (numbers->count == RANGE_MAX)
            vm_fail_limit(vm, "range");
        seq_add(vm, numbers, INT(at));
        if (__builtin_add_overflow(at, step, &at))
            break;
    }
    return SEQ(T_RANGE, numbers);
}

/* The variant is the type to make. */
static struct value make_dict(struct vm *vm, const struct call *call)
{
    struct dict *dict = dict_new(vm, NULL);
    if (call->all.positional->count > 1)
        vm_fail(vm, "a dict is made from at most one value");
    if (call->all.positional->count == 1)
        dict_update(vm, dict, call->all.positional->items[0]);
    if (call->all.named)
        dict_update(vm, dict, DICT(call->all.named));
    return (struct value){.type = call->variant, .dict = dict};
}

/* `self` is a private pair: what this call returns, and what later ones do. */
static struct value next_joint(struct vm *vm, const struct call *call)
{
    (void)vm;
    struct value *pair = call->self.seq->items;
    struct value joint = pair[0];
    pair[0] = pair[1];
    return joint;
}

static struct value joiner(struct vm *vm, const struct call *call)
{
    static const struct builtin next = {"joiner", next_joint, 0, {0}};
    return builtin_bind(
        vm, &next,
        seq_pair(vm, STR(str_new(vm)), value_or(call->arg[0], STR(str_borrow(vm, ", ")))));
}

static struct value raise_exception(struct vm *vm, const struct call *call)
{
    const struct str *message = print_str(vm, call->arg[0]);
    vm_fail(vm, "%.*s", STR_ARGS(message));
}

static struct value strftime_now(struct vm *vm, const struct call *call)
{
    const struct str *given = value_need_str(vm, call->arg[0]);
    char format[256] = "";
    char text[1024];
    if (given->size_bytes >= sizeof format)
        vm_fail(vm, "the format for 'strftime_now' is too long");
    memcpy(format, given->data, given->size_bytes);
    vm_charge(vm, 100);
    time_t now = time(NULL);
    struct tm local = {0};
    localtime_r(&now, &local);
    bool from_client =
        given->origin ? memchr(given->origin, 1, given->size_bytes) != NULL : given->from_client;
    struct str *out = str_new(vm);
    str_add_bytes(vm, out, text, strftime(text, sizeof text, format, &local), from_client);
    return STR(out);
}

const struct builtin jinja_globals[] = {
    {"dict", make_dict, T_DICT, {"*"}},
    {"joiner", joiner, 0, {"sep"}},
    {"namespace", make_dict, T_NAMESPACE, {"*"}},
    {"raise_exception", raise_exception, 0, {"message"}},
    {"range", range, 0, {"start", "stop", "step"}},
    {"strftime_now", strftime_now, 0, {"format"}},
    {0},
};
