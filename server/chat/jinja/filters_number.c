#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "server/chat/jinja/eval.h"

/* What Python's int() makes of a string in `base`, or its float() for base 0; else MISSING. */
static struct value read_number(struct vm *vm, const struct str *str, int base)
{
    char text[128] = "";
    str = str_strip(vm, str, NONE, STR_BOTH);
    if (str->size_bytes == 0 || str->size_bytes >= sizeof text)
        return MISSING;
    size_t size_bytes = 0;
    for (size_t i = 0; i < str->size_bytes; i++)
        if (str->data[i] != '_' || i == 0 || i + 1 == str->size_bytes || str->data[i - 1] == '_')
            text[size_bytes++] = str->data[i];
    char *end;
    errno = 0;
    struct value number = base ? INT(strtoll(text, &end, base)) : FLOAT(strtod(text, &end));
    bool bad = end != text + size_bytes || (base ? errno != 0 : strpbrk(text, "xX(") != NULL);
    return bad ? MISSING : number;
}

static struct value as_number(struct vm *vm, struct value value)
{
    if (value.type == T_UNDEFINED)
        value_refuse(vm, "take a number from", value);
    return value.type == T_STR ? read_number(vm, value.str, 0) : value;
}

static struct value to_int(struct vm *vm, const struct call *call)
{
    int64_t base = value_need_int(vm, value_or(call->arg[1], INT(10)));
    struct value number = MISSING;
    if (call->self.type == T_STR && base >= 2 && base <= 36)
        number = read_number(vm, call->self.str, (int)base);
    if (number.type == T_MISSING)
        number = as_number(vm, call->self);
    if (value_is_int(number))
        return INT(number.integer);
    if (number.type != T_FLOAT || isnan(number.real))
        return value_or(call->arg[0], INT(0));
    if (fabs(number.real) >= 0x1p63)
        vm_fail(vm, "integers beyond 64 bits are not supported");
    return INT(number.real);
}

static struct value to_float(struct vm *vm, const struct call *call)
{
    struct value number = as_number(vm, call->self);
    return value_is_number(number) ? FLOAT(value_need_real(vm, number))
                                   : value_or(call->arg[0], FLOAT(0));
}

static struct value absolute(struct vm *vm, const struct call *call)
{
    return operate_binary(vm, OP_MULTIPLY, call->self,
                          INT(signbit(value_need_real(vm, call->self)) ? -1 : 1));
}

static struct value round_number(struct vm *vm, const struct call *call)
{
    double real = value_need_real(vm, call->self);
    int64_t digits = value_need_int(vm, value_or(call->arg[0], INT(0)));
    const struct str *method =
        value_need_str(vm, value_or(call->arg[1], STR(str_borrow(vm, "common"))));
    double scale = pow(10, (double)digits);
    if (str_is(method, "ceil") || str_is(method, "floor"))
        return FLOAT((str_is(method, "ceil") ? ceil : floor)(real * scale) / scale + 0.0);
    if (!str_is(method, "common"))
        vm_fail(vm, "'round' takes the method common, ceil or floor");
    if (digits < 0) {
        double unit = pow(10, -(double)MAX(digits, -308));
        real = nearbyint(real / unit) * unit;
        return call->self.type == T_FLOAT || fabs(real) >= 0x1p63 ? FLOAT(real) : INT(real);
    }
    if (call->self.type != T_FLOAT)
        return INT(call->self.integer);
    char text[400];
    vm_charge(vm, 32);
    (void)snprintf(text, sizeof text, "%.*f", (int)MIN(digits, 60), real);
    return FLOAT(strtod(text, NULL));
}

const struct builtin jinja_number_filters[] = {
    {"abs", absolute, 0, {0}},
    {"float", to_float, 0, {"default"}},
    {"int", to_int, 0, {"default", "base"}},
    {"round", round_number, 0, {"precision", "method"}},
    {0},
};
