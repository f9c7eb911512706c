/* Python's json.dumps, which is what Hugging Face's `tojson` calls. */
#include <math.h>

#include "server/chat/jinja/builtin.h"

struct dumper {
    struct vm *vm;
    struct str *out;
    print_escape *escape;
    struct str *indent; /* NULL for one line */
    const struct str *comma, *colon;
    bool sort_keys;
};

static bool escape_control(ucs4_t code, char out[static 16])
{
    static const char letters[] = {['\b'] = 'b', ['\t'] = 't', ['\n'] = 'n', ['\f'] = 'f',
                                   ['\r'] = 'r', ['"'] = '"',  ['\\'] = '\\'};
    if (code < sizeof letters && letters[code])
        return snprintf(out, 16, "\\%c", letters[code]);
    return code < ' ' && snprintf(out, 16, "\\u%04x", code);
}

static bool escape_to_ascii(ucs4_t code, char out[static 16])
{
    if (code < 0x7f)
        return escape_control(code, out);
    if (code < 0x10000)
        return snprintf(out, 16, "\\u%04x", code);
    code -= 0x10000;
    return snprintf(out, 16, "\\u%04x\\u%04x", 0xd800 | (code >> 10 & 0x3ff),
                    0xdc00 | (code & 0x3ff));
}

static void dump(const struct dumper *dumper, struct value value, int depth);

static void put(const struct dumper *dumper, const char *text)
{
    str_puts(dumper->vm, dumper->out, text);
}

static void break_line(const struct dumper *dumper, int depth)
{
    if (!dumper->indent)
        return;
    put(dumper, "\n");
    str_repeat(dumper->vm, dumper->out, dumper->indent, depth);
}

static void dump_key(const struct dumper *dumper, struct value key)
{
    if (key.type > T_FLOAT && key.type != T_STR)
        value_refuse(dumper->vm, "make a JSON key of", key);
    put(dumper, key.type == T_STR ? "" : "\"");
    dump(dumper, key, 0);
    put(dumper, key.type == T_STR ? "" : "\"");
    str_add(dumper->vm, dumper->out, dumper->colon);
}

static void dump_members(const struct dumper *dumper, struct value value, int depth)
{
    struct vm *vm = dumper->vm;
    bool is_dict = value.type == T_DICT;
    const struct seq *order = NULL;
    if (is_dict && dumper->sort_keys) {
        order = value_iterate(vm, value);
        order = seq_sorted(vm, order, order, false);
    }
    size_t count = value_length(vm, value);
    put(dumper, is_dict ? "{" : "[");
    for (size_t i = 0; i < count; i++) {
        if (i > 0)
            str_add(vm, dumper->out, dumper->comma);
        break_line(dumper, depth + 1);
        if (is_dict) {
            struct dict_entry entry = value.dict->entries[i];
            if (order)
                entry =
                    (struct dict_entry){order->items[i], dict_get(vm, value.dict, order->items[i])};
            dump_key(dumper, entry.key);
            dump(dumper, entry.value, depth + 1);
        } else {
            dump(dumper, value.seq->items[i], depth + 1);
        }
    }
    if (count > 0)
        break_line(dumper, depth);
    put(dumper, is_dict ? "}" : "]");
}

static void dump(const struct dumper *dumper, struct value value, int depth)
{
    vm_descend(dumper->vm);
    if (value.type == T_STR) {
        put(dumper, "\"");
        print_with_escapes(dumper->vm, dumper->out, value.str, dumper->escape);
        put(dumper, "\"");
    } else if (value.type == T_DICT || value.type == T_LIST || value.type == T_TUPLE) {
        dump_members(dumper, value, depth);
    } else if (value.type == T_NONE) {
        put(dumper, "null");
    } else if (value.type == T_BOOL) {
        put(dumper, value.integer ? "true" : "false");
    } else if (value.type == T_FLOAT && !value.written_at && !isfinite(value.real)) {
        put(dumper, isnan(value.real) ? "NaN" : &"-Infinity"[value.real > 0]);
    } else if (value_is_number(value)) {
        print_repr(dumper->vm, dumper->out, value);
    } else {
        value_refuse(dumper->vm, "make JSON of", value);
    }
}

struct value builtin_tojson(struct vm *vm, const struct call *call)
{
    struct value indent = call->arg[1];
    struct dumper dumper = {
        .vm = vm,
        .out = str_new(vm),
        .escape = value_truth(call->arg[0]) ? escape_to_ascii : escape_control,
        .comma = str_borrow(vm, value_is_unset(indent) ? ", " : ","),
        .colon = str_borrow(vm, ": "),
        .sort_keys = value_truth(call->arg[3]),
    };
    if (indent.type == T_STR) {
        dumper.indent = indent.str;
    } else if (!value_is_unset(indent)) {
        dumper.indent = str_new(vm);
        str_repeat(vm, dumper.indent, str_borrow(vm, " "), value_need_int(vm, indent));
    }
    if (!value_is_unset(call->arg[2])) {
        const struct seq *separators = value_iterate(vm, call->arg[2]);
        if (separators->count != 2)
            vm_fail(vm, "'tojson' takes two separators");
        dumper.comma = value_need_str(vm, separators->items[0]);
        dumper.colon = value_need_str(vm, separators->items[1]);
    }
    dump(&dumper, call->self, 0);
    return STR(dumper.out);
}
