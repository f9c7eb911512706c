#include <unictype.h>

#include "server/chat/jinja/eval.h"

enum {
    SEARCH_BACKWARD = 1,
    SEARCH_MUST_FIND = 2
};

static struct value strip(struct vm *vm, const struct call *call)
{
    return STR(str_strip(vm, call->self.str, call->arg[0], call->variant));
}

static struct value split(struct vm *vm, const struct call *call)
{
    int64_t limit = value_need_int(vm, value_or(call->arg[1], INT(-1)));
    return SEQ(T_LIST, str_split(vm, call->self.str, call->arg[0], limit, call->variant));
}

static struct value split_lines(struct vm *vm, const struct call *call)
{
    return SEQ(T_LIST, str_lines(vm, call->self.str, value_truth(call->arg[0])));
}

static struct value partition(struct vm *vm, const struct call *call)
{
    const struct str *str = call->self.str;
    const struct seq *halves =
        str_split(vm, str, STR(value_need_str(vm, call->arg[0])), 1, call->variant);
    size_t start = halves->items[0].str->size_bytes;
    size_t end = start + call->arg[0].str->size_bytes;
    if (halves->count == 1)
        start = end = call->variant == STR_LEFT ? str->size_bytes : 0;
    struct value parts =
        seq_pair(vm, STR(str_view(vm, str, 0, start)), STR(str_view(vm, str, start, end)));
    seq_add(vm, parts.seq, STR(str_view(vm, str, end, str->size_bytes)));
    return parts;
}

/* The part of the string between a method's optional start and end. */
static struct str *window(struct vm *vm, const struct call *call)
{
    if (value_is_unset(call->arg[1]) && value_is_unset(call->arg[2]))
        return call->self.str;
    return access_slice(vm, call->self, call->arg[1], call->arg[2], NONE).str;
}

static bool has_affix(struct vm *vm, const struct str *str, struct value affix, enum str_side side)
{
    const struct str *part = value_need_str(vm, affix);
    return str_has_at(vm, str, side == STR_LEFT ? 0 : str->size_bytes - part->size_bytes, part);
}

static struct value any_affix(struct vm *vm, const struct call *call)
{
    const struct str *str = window(vm, call);
    if (call->arg[0].type != T_TUPLE)
        return BOOL(has_affix(vm, str, call->arg[0], call->variant));
    vm_charge(vm, call->arg[0].seq->count);
    for (size_t i = 0; i < call->arg[0].seq->count; i++)
        if (has_affix(vm, str, call->arg[0].seq->items[i], call->variant))
            return BOOL(true);
    return BOOL(false);
}

static struct value remove_affix(struct vm *vm, const struct call *call)
{
    const struct str *str = call->self.str;
    if (!has_affix(vm, str, call->arg[0], call->variant))
        return call->self;
    size_t cut = call->arg[0].str->size_bytes;
    size_t start = call->variant == STR_LEFT ? cut : 0;
    return STR(str_view(vm, str, start, start + str->size_bytes - cut));
}

static struct value search(struct vm *vm, const struct call *call)
{
    const struct str *str = window(vm, call);
    const struct str *part = value_need_str(vm, call->arg[0]);
    size_t at = call->variant & SEARCH_BACKWARD ? str_find_last(vm, str, str->size_bytes, part)
                                                : str_find(vm, str, 0, part);
    if (at == STR_NOWHERE && (call->variant & SEARCH_MUST_FIND))
        vm_fail(vm, "substring not found");
    if (at == STR_NOWHERE)
        return INT(-1);
    size_t skipped = value_is_unset(call->arg[1])
                         ? 0
                         : value_length(vm, access_slice(vm, call->self, NONE, call->arg[1], NONE));
    return INT(skipped + str_length(vm, str_view(vm, str, 0, at)));
}

static struct value count(struct vm *vm, const struct call *call)
{
    struct str *str = window(vm, call);
    const struct str *part = value_need_str(vm, call->arg[0]);
    if (part->size_bytes == 0)
        return INT(str_length(vm, str) + 1);
    int64_t found = 0;
    for (size_t at = 0; (at = str_find(vm, str, at, part)) != STR_NOWHERE; at += part->size_bytes)
        found++;
    return INT(found);
}

/* Markup escapes what is put into it. */
static struct str *insertable(struct vm *vm, const struct call *call, struct value value)
{
    return call->self.str->markup ? print_escaped(vm, print_str(vm, value))
                                  : value_need_str(vm, value);
}

static struct value substitute(struct vm *vm, const struct call *call)
{
    int64_t limit = value_need_int(vm, value_or(call->arg[2], INT(-1)));
    return STR(str_replace(vm, call->self.str, value_need_str(vm, call->arg[0]),
                           insertable(vm, call, call->arg[1]), limit));
}

static struct value glue(struct vm *vm, const struct call *call)
{
    const struct seq *parts = value_iterate(vm, call->arg[0]);
    struct str *out = str_view(vm, call->self.str, 0, 0);
    vm_charge(vm, parts->count);
    for (size_t i = 0; i < parts->count; i++) {
        str_repeat(vm, out, call->self.str, i > 0);
        str_add(vm, out, insertable(vm, call, parts->items[i]));
    }
    return STR(out);
}

static struct value to_case(struct vm *vm, const struct call *call)
{
    return STR(str_recase(vm, call->self.str, call->variant));
}

static struct value in_case(struct vm *vm, const struct call *call)
{
    return BOOL(str_has_case(vm, call->self.str, call->variant));
}

static bool is_uncased(ucs4_t code)
{
    return !uc_is_property_cased(code);
}

/* The variant is set for every word, and clear for only the first. */
static struct value capitalize(struct vm *vm, const struct call *call)
{
    return STR(str_title(vm, call->self.str, call->variant ? is_uncased : NULL));
}

/* The variant is a mask of Unicode categories, or 0 for white space. */
static struct value all_in_class(struct vm *vm, const struct call *call)
{
    const struct str *str = call->self.str;
    for (size_t at = 0; at < str->size_bytes;) {
        ucs4_t code = str_next(str, &at);
        vm_charge(vm, 1);
        if (!(call->variant ? uc_is_general_category_withtable(code, (uint32_t)call->variant)
                            : str_char_is_space(code)))
            return BOOL(false);
    }
    return BOOL(str->size_bytes > 0);
}

static struct value justify(struct vm *vm, const struct call *call)
{
    struct str *fill = value_need_str(vm, value_or(call->arg[1], STR(str_borrow(vm, " "))));
    if (str_length(vm, fill) != 1)
        vm_fail(vm, "the fill must be one character");
    return STR(
        str_pad(vm, call->self.str, value_need_int(vm, call->arg[0]), fill, (char)call->variant));
}

static struct value zero_fill(struct vm *vm, const struct call *call)
{
    const struct str *str = call->self.str;
    size_t sign = str->size_bytes > 0 && (str->data[0] == '-' || str->data[0] == '+');
    int64_t width = value_need_int(vm, call->arg[0]);
    struct str *out = str_view(vm, str, 0, sign);
    str_add(vm, out,
            str_pad(vm, str_view(vm, str, sign, str->size_bytes), MAX(width, 0) - (int64_t)sign,
                    str_borrow(vm, "0"), '>'));
    return STR(out);
}

static struct value fill_in(struct vm *vm, const struct call *call)
{
    return STR(format_braces(vm, call->self.str, call->all.positional, call->all.named));
}

const struct builtin jinja_str_methods[] = {
    {"split", split, STR_LEFT, {"sep", "maxsplit"}},
    {"rsplit", split, STR_RIGHT, {"sep", "maxsplit"}},
    {"strip", strip, STR_BOTH, {"chars"}},
    {"lstrip", strip, STR_LEFT, {"chars"}},
    {"rstrip", strip, STR_RIGHT, {"chars"}},
    {"startswith", any_affix, STR_LEFT, {"prefix", "start", "end"}},
    {"endswith", any_affix, STR_RIGHT, {"suffix", "start", "end"}},
    {"removeprefix", remove_affix, STR_LEFT, {"prefix"}},
    {"removesuffix", remove_affix, STR_RIGHT, {"suffix"}},
    {"splitlines", split_lines, 0, {"keepends"}},
    {"partition", partition, STR_LEFT, {"sep"}},
    {"rpartition", partition, STR_RIGHT, {"sep"}},
    {"find", search, 0, {"sub", "start", "end"}},
    {"rfind", search, SEARCH_BACKWARD, {"sub", "start", "end"}},
    {"index", search, SEARCH_MUST_FIND, {"sub", "start", "end"}},
    {"rindex", search, SEARCH_BACKWARD | SEARCH_MUST_FIND, {"sub", "start", "end"}},
    {"count", count, 0, {"sub", "start", "end"}},
    {"replace", substitute, 0, {"old", "new", "count"}},
    {"join", glue, 0, {"iterable"}},
    {"format", fill_in, 0, {"*"}},
    {"lower", to_case, STR_LOWER, {0}},
    {"upper", to_case, STR_UPPER, {0}},
    {"capitalize", capitalize, false, {0}},
    {"title", capitalize, true, {0}},
    {"islower", in_case, STR_LOWER, {0}},
    {"isupper", in_case, STR_UPPER, {0}},
    {"isspace", all_in_class, 0, {0}},
    {"isalpha", all_in_class, UC_CATEGORY_MASK_L, {0}},
    {"isalnum", all_in_class, UC_CATEGORY_MASK_L | UC_CATEGORY_MASK_N, {0}},
    {"isdigit", all_in_class, UC_CATEGORY_MASK_Nd, {0}},
    {"isdecimal", all_in_class, UC_CATEGORY_MASK_Nd, {0}},
    {"isnumeric", all_in_class, UC_CATEGORY_MASK_N, {0}},
    {"ljust", justify, '<', {"width", "fillchar"}},
    {"rjust", justify, '>', {"width", "fillchar"}},
    {"center", justify, 'c', {"width", "fillchar"}},
    {"zfill", zero_fill, 0, {"width"}},
    {0},
};
