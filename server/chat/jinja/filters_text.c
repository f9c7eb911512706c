#include <unictype.h>

#include "server/chat/jinja/eval.h"

static struct value to_string(struct vm *vm, const struct call *call)
{
    return STR(print_str(vm, call->self));
}

static struct value safe(struct vm *vm, const struct call *call)
{
    return STR(str_marked(vm, print_str(vm, call->self), true));
}

/* The variant forces it on markup too. */
static struct value escape(struct vm *vm, const struct call *call)
{
    struct str *str = print_str(vm, call->self);
    return STR(print_escaped(vm, call->variant ? str_marked(vm, str, false) : str));
}

static struct value trim(struct vm *vm, const struct call *call)
{
    return STR(str_strip(vm, print_str(vm, call->self), call->arg[0], STR_BOTH));
}

static struct value recase(struct vm *vm, const struct call *call)
{
    return STR(str_recase(vm, print_str(vm, call->self), call->variant));
}

static bool precedes_word(ucs4_t code)
{
    return str_char_is_space(code) || code == '-' || code == '(' || code == '{' || code == '[' ||
           code == '<';
}

/* The variant is set for every word, and clear for only the first. */
static struct value title(struct vm *vm, const struct call *call)
{
    struct str *out =
        str_title(vm, print_str(vm, call->self), call->variant ? precedes_word : NULL);
    out->markup &= !call->variant;
    return STR(out);
}

static struct value replace(struct vm *vm, const struct call *call)
{
    int64_t limit = value_is_unset(call->arg[2]) ? -1 : value_need_int(vm, call->arg[2]);
    struct str *out = str_replace(vm, print_str(vm, call->self), print_str(vm, call->arg[0]),
                                  print_str(vm, call->arg[1]), limit);
    out->markup = false;
    return STR(out);
}

static struct value indent(struct vm *vm, const struct call *call)
{
    struct value width = value_or(call->arg[0], INT(4));
    if (width.type != T_STR)
        width = operate_binary(vm, OP_MULTIPLY, STR(str_borrow(vm, " ")), width);
    struct str *text = value_need_str(vm, call->self);
    struct str *ended = str_view(vm, text, 0, text->size_bytes);
    str_puts(vm, ended, "\n");
    const struct seq *lines = str_lines(vm, ended, false);
    struct str *out = str_view(vm, text, 0, 0);
    for (size_t i = 0; i < lines->count; i++) {
        const struct str *line = lines->items[i].str;
        str_puts(vm, out, i > 0 ? "\n" : "");
        if (i == 0 ? value_truth(call->arg[1]) : line->size_bytes > 0 || value_truth(call->arg[2]))
            str_add(vm, out, width.str);
        str_add(vm, out, line);
    }
    return STR(out);
}

static struct value center(struct vm *vm, const struct call *call)
{
    int64_t width = value_need_int(vm, value_or(call->arg[0], INT(80)));
    return STR(str_pad(vm, print_str(vm, call->self), width, str_borrow(vm, " "), 'c'));
}

static struct value shorten(struct vm *vm, const struct call *call)
{
    int64_t length = value_need_int(vm, value_or(call->arg[0], INT(255)));
    struct value end = value_or(call->arg[2], STR(str_borrow(vm, "...")));
    int64_t end_length = (int64_t)value_length(vm, end);
    int64_t leeway = value_is_unset(call->arg[3]) ? 5 : value_need_int(vm, call->arg[3]);
    if (length < end_length || leeway < 0)
        vm_fail(vm, "'truncate' has no room for its ending");
    if ((int64_t)value_length(vm, call->self) - length <= leeway)
        return call->self;
    struct value kept = access_slice(vm, call->self, NONE, INT(length - end_length), NONE);
    if (!value_truth(call->arg[1]))
        kept = str_split(vm, value_need_str(vm, kept), STR(str_borrow(vm, " ")), 1, STR_RIGHT)
                   ->items[0];
    return operate_binary(vm, OP_ADD, kept, end);
}

static struct value word_count(struct vm *vm, const struct call *call)
{
    const struct str *str = print_str(vm, call->self);
    vm_charge(vm, str->size_bytes);
    int64_t count = 0;
    bool in_word = false;
    for (size_t at = 0; at < str->size_bytes;) {
        ucs4_t code = str_next(str, &at);
        bool wordy = code == '_' || uc_is_general_category_withtable(code, UC_CATEGORY_MASK_L |
                                                                               UC_CATEGORY_MASK_N);
        count += wordy && !in_word;
        in_word = wordy;
    }
    return INT(count);
}

static struct value format(struct vm *vm, const struct call *call)
{
    const struct seq *values = call->all.positional;
    if (call->all.named && values->count > 0)
        vm_fail(vm, "'format' takes positional or named arguments, not both");
    struct value given = call->all.named ? DICT(call->all.named)
                                         : SEQ(T_TUPLE, seq_view(vm, values, 0, values->count));
    return STR(format_percent(vm, print_str(vm, call->self), given));
}

static struct value fall_back(struct vm *vm, const struct call *call)
{
    if (call->self.type != T_UNDEFINED && (!value_truth(call->arg[1]) || value_truth(call->self)))
        return call->self;
    return value_or(call->arg[0], STR(str_new(vm)));
}

static struct value attribute(struct vm *vm, const struct call *call)
{
    struct str *name = value_need_str(vm, call->arg[0]);
    return value_or(access_member(vm, call->self, name), UNDEFINED(name));
}

const struct builtin jinja_text_filters[] = {
    {"attr", attribute, 0, {"name"}},
    {"capitalize", title, false, {0}},
    {"center", center, 0, {"width"}},
    {"d", fall_back, 0, {"default_value", "boolean"}},
    {"default", fall_back, 0, {"default_value", "boolean"}},
    {"e", escape, false, {0}},
    {"escape", escape, false, {0}},
    {"forceescape", escape, true, {0}},
    {"format", format, 0, {"*"}},
    {"indent", indent, 0, {"width", "first", "blank"}},
    {"lower", recase, STR_LOWER, {0}},
    {"replace", replace, 0, {"old", "new", "count"}},
    {"safe", safe, 0, {0}},
    {"string", to_string, 0, {0}},
    {"title", title, true, {0}},
    {"tojson", builtin_tojson, 0, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"trim", trim, 0, {"chars"}},
    {"truncate", shorten, 0, {"length", "killwords", "end", "leeway"}},
    {"upper", recase, STR_UPPER, {0}},
    {"wordcount", word_count, 0, {0}},
    {0},
};
