#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unictype.h>

#include "server/chat/jinja/str.h"

/* The fewest digits that read back as `real`, laid out as Python does. */
static void print_real(struct vm *vm, struct str *out, double real)
{
    if (!isfinite(real)) {
        str_puts(vm, out, isnan(real) ? "nan" : &"-inf"[real > 0]);
        return;
    }
    char text[48];
    int decimals = -1;
    do {
        vm_charge(vm, 16);
        (void)snprintf(text, sizeof text, "%.*e", ++decimals, real);
    } while (decimals < 16 && strtod(text, NULL) != real);
    long exponent = strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16)
        (void)snprintf(text, sizeof text, "%.*f", (int)MAX(decimals - exponent, 1), real);
    str_puts(vm, out, text);
}

void print_with_escapes(struct vm *vm, struct str *out, const struct str *str, print_escape *escape)
{
    vm_charge(vm, str->size_bytes / 2);
    size_t copied = 0;
    for (size_t at = 0; at < str->size_bytes;) {
        char text[16];
        size_t start = at;
        if (!escape(str_next(str, &at), text))
            continue;
        str_add_part(vm, out, str, copied, start);
        str_add_bytes(vm, out, text, strlen(text), str_from_client(str, start));
        copied = at;
    }
    str_add_part(vm, out, str, copied, str->size_bytes);
}

static bool escape_html(ucs4_t code, char out[static 16])
{
    static const char *const entities[] = {
        ['"'] = "&#34;", ['&'] = "&amp;", ['\''] = "&#39;", ['<'] = "&lt;", ['>'] = "&gt;"};
    return code < COUNT_OF(entities) && entities[code] && snprintf(out, 16, "%s", entities[code]);
}

struct str *print_escaped(struct vm *vm, struct str *str)
{
    if (str->markup)
        return str;
    struct str *out = str_new(vm);
    print_with_escapes(vm, out, str, escape_html);
    out->markup = true;
    return out;
}

static bool escape_in_double_quotes(ucs4_t code, char out[static 16])
{
    static const char letters[] = {['\t'] = 't', ['\n'] = 'n', ['\r'] = 'r', ['\\'] = '\\'};
    if (code < sizeof letters && letters[code])
        return snprintf(out, 16, "\\%c", letters[code]);
    if (code == ' ' ||
        !uc_is_general_category_withtable(code, UC_CATEGORY_MASK_C | UC_CATEGORY_MASK_Z))
        return false;
    if (code < 0x100)
        return snprintf(out, 16, "\\x%02x", code);
    return snprintf(out, 16, code < 0x10000 ? "\\u%04x" : "\\U%08x", code);
}

static bool escape_in_single_quotes(ucs4_t code, char out[static 16])
{
    return code == '\'' ? snprintf(out, 16, "\\'") : escape_in_double_quotes(code, out);
}

static void print_quoted(struct vm *vm, struct str *out, const struct str *str)
{
    bool twin =
        memchr(str->data, '\'', str->size_bytes) && !memchr(str->data, '"', str->size_bytes);
    str_puts(vm, out, str->markup ? "Markup(" : "");
    str_puts(vm, out, twin ? "\"" : "'");
    print_with_escapes(vm, out, str, twin ? escape_in_double_quotes : escape_in_single_quotes);
    str_puts(vm, out, twin ? "\"" : "'");
    str_puts(vm, out, str->markup ? ")" : "");
}

static void print_items(struct vm *vm, struct str *out, const char *open, const struct seq *seq,
                        const char *close)
{
    str_puts(vm, out, open);
    for (size_t i = 0; i < seq->count; i++) {
        str_puts(vm, out, i > 0 ? ", " : "");
        print_repr(vm, out, seq->items[i]);
    }
    str_puts(vm, out, close);
}

static void print_entries(struct vm *vm, struct str *out, const char *open, const struct dict *dict,
                          const char *close)
{
    str_puts(vm, out, open);
    for (size_t i = 0; i < dict->count; i++) {
        str_puts(vm, out, i > 0 ? ", " : "");
        print_repr(vm, out, dict->entries[i].key);
        str_puts(vm, out, ": ");
        print_repr(vm, out, dict->entries[i].value);
    }
    str_puts(vm, out, close);
}

static void print_container(struct vm *vm, struct str *out, struct value value)
{
    switch (value.type) {
    case T_LIST:
        print_items(vm, out, "[", value.seq, "]");
        break;
    case T_TUPLE:
        print_items(vm, out, "(", value.seq, value.seq->count == 1 ? ",)" : ")");
        break;
    case T_KEYS:
    case T_VALUES:
    case T_ITEMS:
        str_puts(vm, out, value_type_name(value));
        print_items(vm, out, "([", value.seq, "])");
        break;
    case T_DICT:
        print_entries(vm, out, "{", value.dict, "}");
        break;
    case T_NAMESPACE:
        print_entries(vm, out, "<Namespace {", value.dict, "}>");
        break;
    default: /* Python shows an address for most of these, so no template relies on the text. */
        str_puts(vm, out, "<");
        str_puts(vm, out, value_type_name(value));
        str_puts(vm, out, ">");
    }
}

void print_repr(struct vm *vm, struct str *out, struct value value)
{
    vm_descend(vm);
    char digits[24];
    switch (value.type) {
    case T_NONE:
        str_puts(vm, out, "None");
        break;
    case T_UNDEFINED:
        str_puts(vm, out, "Undefined");
        break;
    case T_BOOL:
        str_puts(vm, out, value.integer ? "True" : "False");
        break;
    case T_INT:
        (void)snprintf(digits, sizeof digits, "%" PRId64, value.integer);
        str_puts(vm, out, digits);
        break;
    case T_FLOAT:
        if (value.written_at)
            str_puts(vm, out, vm->numbers.data + value.written_at - 1);
        else
            print_real(vm, out, value.real);
        break;
    case T_STR:
        print_quoted(vm, out, value.str);
        break;
    default:
        print_container(vm, out, value);
    }
}

struct str *print_str(struct vm *vm, struct value value)
{
    if (value.type == T_STR)
        return value.str;
    if (value.type == T_MISSING)
        value_refuse(vm, "print", value);
    struct str *out = str_new(vm);
    if (value.type != T_UNDEFINED)
        print_repr(vm, out, value);
    return out;
}
