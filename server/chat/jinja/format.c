/* Python's `%` operator and str.format. */
#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "server/chat/jinja/eval.h"

struct spec {
    const struct str *fill; /* NULL for a space */
    char align;             /* '<', '>', '^', '=' (pad after the sign), or 0 */
    char sign;              /* '+', ' ', '-' or 0 */
    char group;             /* ',', '_' or 0 */
    char type;
    int64_t width, precision; /* the precision is -1 when not given */
};

struct format_reader {
    struct vm *vm;
    const struct str *text;
    size_t at;
};

static bool is_one_of(char byte, const char *choices)
{
    return byte && strchr(choices, byte);
}

/* Takes and returns the next byte if it is one of `choices`; else 0. */
static char take(struct format_reader *reader, const char *choices)
{
    if (reader->at == reader->text->size_bytes)
        return 0;
    char byte = reader->text->data[reader->at];
    if (!is_one_of(byte, choices))
        return 0;
    reader->at++;
    return byte;
}

static int64_t take_number(struct format_reader *reader)
{
    int64_t number = 0;
    for (char digit; (digit = take(reader, "0123456789"));)
        number = MIN(10 * number + digit - '0', INT32_MAX);
    return number;
}

/* Everything before the next of `stops`, or the end. */
static struct str *take_until(struct format_reader *reader, const char *stops)
{
    size_t start = reader->at;
    while (reader->at < reader->text->size_bytes &&
           !is_one_of(reader->text->data[reader->at], stops))
        reader->at++;
    vm_charge(reader->vm, reader->at - start);
    return str_view(reader->vm, reader->text, start, reader->at);
}

static _Noreturn void refuse(const struct format_reader *reader)
{
    vm_fail(reader->vm, "the format '%.*s' is not supported with these values",
            STR_ARGS(reader->text));
}

static struct str *digits_of(struct vm *vm, const struct spec *spec, struct value value)
{
    char text[512];
    int precision = spec->precision < 0 ? 6 : (int)MIN(spec->precision, 100);
    double real = fabs(value_need_real(vm, value));
    char type = (char)tolower(spec->type);
    vm_charge(vm, 32);
    if (type == 'd' || type == 'x' || type == 'o') {
        int64_t number = value_need_int(vm, value);
        uint64_t size = number < 0 ? -(uint64_t)number : (uint64_t)number;
        if (type == 'd')
            (void)snprintf(text, sizeof text, "%" PRIu64, size);
        else
            (void)snprintf(text, sizeof text, type == 'x' ? "%" PRIx64 : "%" PRIo64, size);
    } else if (type == '%') {
        (void)snprintf(text, sizeof text, "%.*f%%", precision, 100 * real);
    } else if (type == 'f') {
        (void)snprintf(text, sizeof text, "%.*f", precision, real);
    } else if (type || spec->precision >= 0) {
        (void)snprintf(text, sizeof text, type == 'e' ? "%.*e" : "%.*g", precision, real);
    } else {
        return print_str(vm, FLOAT(real));
    }
    struct str *digits = str_new(vm);
    str_puts(vm, digits, text);
    return isupper(spec->type) ? str_recase(vm, digits, STR_UPPER) : digits;
}

static struct str *format_number(struct vm *vm, const struct spec *spec, struct value value,
                                 const struct str *fill)
{
    const struct str *digits = digits_of(vm, spec, value);
    struct str *out = str_new(vm);
    if (signbit(value_need_real(vm, value)))
        str_puts(vm, out, "-");
    else if (spec->sign && spec->sign != '-')
        str_add_bytes(vm, out, &spec->sign, 1, false);
    size_t whole = 0;
    while (whole < digits->size_bytes && isdigit((unsigned char)digits->data[whole]))
        whole++;
    struct str *body = str_new(vm);
    for (size_t i = 0; i < digits->size_bytes; i++) {
        if (spec->group && i > 0 && i < whole && (whole - i) % 3 == 0)
            str_add_bytes(vm, body, &spec->group, 1, false);
        str_add_part(vm, body, digits, i, i + 1);
    }
    if (spec->align == '=')
        body = str_pad(vm, body, spec->width - (int64_t)out->size_bytes, fill, '>');
    str_add(vm, out, body);
    return out;
}

static void add_formatted(struct vm *vm, struct str *out, const struct spec *spec,
                          struct value value)
{
    const struct str *fill = spec->fill ? spec->fill : str_borrow(vm, " ");
    struct str *text;
    if (spec->type == 's') {
        text = value_need_str(vm, value);
        if (spec->precision >= 0)
            text = access_slice(vm, value, NONE, INT(spec->precision), NONE).str;
    } else {
        text = format_number(vm, spec, value, fill);
    }
    if (spec->width > 0 && spec->align)
        text = str_pad(vm, text, spec->width, fill, spec->align);
    else if (spec->width > 0)
        text = str_pad(vm, text, spec->width, fill, spec->type == 's' ? '<' : '>');
    str_add(vm, out, out->markup ? print_escaped(vm, text) : text);
}

/* `how` is 's', or 'r' for repr. */
static struct value convert(struct vm *vm, struct value value, char how)
{
    if (how == 's')
        return STR(print_str(vm, value));
    struct str *text = str_new(vm);
    print_repr(vm, text, value);
    return STR(text);
}

static void add_percent_field(struct format_reader *reader, struct str *out, struct value value)
{
    struct spec spec = {.align = '>'};
    bool zeros = false;
    for (char flag; (flag = take(reader, "-+ 0"));) {
        if (flag == '-')
            spec.align = '<';
        else if (flag == '0')
            zeros = true;
        else if (spec.sign != '+')
            spec.sign = flag;
    }
    spec.width = take_number(reader);
    spec.precision = take(reader, ".") ? take_number(reader) : -1;
    spec.type = take(reader, "srdixXoeEfFgG");
    if (!spec.type)
        refuse(reader);
    if (spec.type == 's' || spec.type == 'r') {
        value = convert(reader->vm, value, spec.type);
        spec.type = 's';
    } else if (zeros && spec.align == '>') {
        spec.align = '=';
        spec.fill = str_borrow(reader->vm, "0");
    }
    if (spec.type == 'i')
        spec.type = 'd';
    if (spec.type == 'd' && value.type == T_FLOAT && fabs(value.real) < 0x1p63)
        value = INT(value.real);
    add_formatted(reader->vm, out, &spec, value);
}

struct str *format_percent(struct vm *vm, const struct str *format, struct value values)
{
    struct format_reader reader = {vm, format, 0};
    const struct seq *list =
        values.type == T_TUPLE ? values.seq : &(struct seq){.items = &values, .count = 1};
    struct str *out = str_view(vm, format, 0, 0);
    size_t used = 0;
    for (;;) {
        str_add(vm, out, take_until(&reader, "%"));
        if (!take(&reader, "%"))
            break;
        if (take(&reader, "%")) {
            str_add_part(vm, out, format, reader.at - 1, reader.at);
            continue;
        }
        struct value value = MISSING;
        if (values.type == T_DICT && take(&reader, "(")) {
            value = dict_get(vm, values.dict, STR(take_until(&reader, ")")));
            take(&reader, ")");
        } else if (used < list->count) {
            value = list->items[used++];
        }
        if (value.type == T_MISSING)
            refuse(&reader);
        add_percent_field(&reader, out, value);
    }
    /* Python lets anything that might be a mapping go unused. */
    if (used < list->count && values.type != T_DICT && values.type != T_LIST &&
        values.type != T_UNDEFINED)
        refuse(&reader);
    return out;
}

static struct spec read_brace_spec(struct vm *vm, const struct str *text)
{
    struct spec spec = {0};
    struct format_reader reader = {vm, text, 0};
    if (text->size_bytes > 0)
        str_next(text, &reader.at);
    if ((spec.align = take(&reader, "<>^="))) {
        spec.fill = str_view(vm, text, 0, reader.at - 1);
    } else {
        reader.at = 0;
        spec.align = take(&reader, "<>^=");
    }
    spec.sign = take(&reader, "+- ");
    if (take(&reader, "0") && !spec.fill) {
        spec.fill = str_borrow(vm, "0");
        if (!spec.align)
            spec.align = '=';
    }
    spec.width = take_number(&reader);
    spec.group = take(&reader, ",_");
    spec.precision = take(&reader, ".") ? take_number(&reader) : -1;
    spec.type = take(&reader, "sdxXoeEfFgG%");
    if (reader.at < text->size_bytes)
        refuse(&reader);
    return spec;
}

/* Reads a field's name, such as "0", "name" or "name.attribute", and finds its value. */
static struct value read_field(struct format_reader *reader, const struct seq *values,
                               const struct dict *named, size_t *next_index)
{
    struct value path = STR(take_until(reader, ".!:}"));
    struct format_reader digits = {reader->vm, path.str, 0};
    size_t index = path.str->size_bytes > 0 ? (size_t)take_number(&digits) : (*next_index)++;
    struct value value = index < values->count ? values->items[index] : MISSING;
    if (digits.at < path.str->size_bytes)
        value = dict_get(reader->vm, named, path);
    if (value.type == T_MISSING)
        refuse(reader);
    while (take(reader, "."))
        value = access_attribute(reader->vm, value, take_until(reader, ".!:}"));
    if (take(reader, "!"))
        value = convert(reader->vm, value, take(reader, "sr"));
    return value;
}

struct str *format_braces(struct vm *vm, const struct str *format, const struct seq *values,
                          const struct dict *named)
{
    struct format_reader reader = {vm, format, 0};
    struct str *out = str_view(vm, format, 0, 0);
    for (size_t next_index = 0;;) {
        str_add(vm, out, take_until(&reader, "{}"));
        char brace = take(&reader, "{}");
        if (!brace)
            return out;
        if (take(&reader, brace == '{' ? "{" : "}")) {
            str_add_part(vm, out, format, reader.at - 1, reader.at);
            continue;
        }
        struct value value = read_field(&reader, values, named, &next_index);
        take(&reader, ":");
        const struct str *spec_text = take_until(&reader, "}");
        if (brace == '}' || !take(&reader, "}"))
            refuse(&reader);
        struct spec spec = read_brace_spec(vm, spec_text);
        if (spec_text->size_bytes == 0)
            value = convert(vm, value, 's');
        if (!spec.type && value.type != T_FLOAT)
            spec.type = value.type == T_STR ? 's' : 'd';
        add_formatted(vm, out, &spec, value);
    }
}
