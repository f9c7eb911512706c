#include <unicase.h>
#include <unictype.h>
#include <unistr.h>

#include "server/chat/jinja/str.h"

bool str_char_is_space(ucs4_t code)
{
    return (code >= 0x1c && code <= 0x1f) || uc_is_property_white_space(code);
}

/* Moves from `at` towards `side` while characters are in `chars` (NULL: white space), or with
 * `wanted` false, while they are not. */
static size_t skip(struct vm *vm, const struct str *str, size_t at, enum str_side side,
                   const struct str *chars, bool wanted)
{
    while (at != (side == STR_RIGHT ? str->size_bytes : 0)) {
        size_t beyond = at;
        ucs4_t code = (side == STR_RIGHT ? str_next : str_previous)(str, &beyond);
        vm_charge_bytes(vm, chars ? chars->size_bytes : 0);
        bool member = chars ? u8_chr((const uint8_t *)chars->data, chars->size_bytes, code) != NULL
                            : str_char_is_space(code);
        if (member != wanted)
            break;
        at = beyond;
    }
    return at;
}

struct str *str_strip(struct vm *vm, const struct str *str, struct value chars, enum str_side side)
{
    const struct str *set = value_is_unset(chars) ? NULL : value_need_str(vm, chars);
    size_t start = side & STR_LEFT ? skip(vm, str, 0, STR_RIGHT, set, true) : 0;
    size_t end =
        side & STR_RIGHT ? skip(vm, str, str->size_bytes, STR_LEFT, set, true) : str->size_bytes;
    return str_view(vm, str, start, end);
}

static void add_between(struct vm *vm, struct seq *parts, const struct str *str, size_t a, size_t b)
{
    seq_add(vm, parts, STR(str_view(vm, str, MIN(a, b), MAX(a, b))));
}

struct seq *str_split(struct vm *vm, const struct str *str, struct value separator, int64_t limit,
                      enum str_side side)
{
    bool forward = side == STR_LEFT;
    enum str_side towards = forward ? STR_RIGHT : STR_LEFT;
    size_t at = forward ? 0 : str->size_bytes;
    size_t end = str->size_bytes - at;
    struct seq *parts = seq_new(vm);
    if (value_is_unset(separator)) {
        while ((at = skip(vm, str, at, towards, NULL, true)) != end) {
            size_t stop =
                (int64_t)parts->count == limit ? end : skip(vm, str, at, towards, NULL, false);
            add_between(vm, parts, str, at, stop);
            at = stop;
        }
    } else {
        const struct str *cut = value_need_str(vm, separator);
        if (cut->size_bytes == 0)
            vm_fail(vm, "cannot split on an empty separator");
        while ((int64_t)parts->count != limit) {
            size_t hit = (forward ? str_find : str_find_last)(vm, str, at, cut);
            if (hit == STR_NOWHERE)
                break;
            add_between(vm, parts, str, at, forward ? hit : hit + cut->size_bytes);
            at = forward ? hit + cut->size_bytes : hit;
        }
        add_between(vm, parts, str, at, end);
    }
    return forward ? parts : seq_reversed(vm, parts);
}

static bool ends_line(ucs4_t code)
{
    return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

struct seq *str_lines(struct vm *vm, const struct str *str, bool keep_ends)
{
    struct seq *lines = seq_new(vm);
    size_t start = 0;
    vm_charge(vm, str->size_bytes / 4);
    for (size_t at = 0; at < str->size_bytes;) {
        size_t end = at;
        ucs4_t code = str_next(str, &at);
        if (!ends_line(code))
            continue;
        if (code == '\r' && at < str->size_bytes && str->data[at] == '\n')
            at++;
        add_between(vm, lines, str, start, keep_ends ? at : end);
        start = at;
    }
    if (start < str->size_bytes)
        add_between(vm, lines, str, start, str->size_bytes);
    return lines;
}

struct str *str_replace(struct vm *vm, const struct str *str, const struct str *old,
                        const struct str *with, int64_t limit)
{
    struct str *out = str_new(vm);
    out->markup = str->markup;
    size_t copied = 0;
    size_t at = 0;
    for (int64_t done = 0; done != limit && (at = str_find(vm, str, at, old)) != STR_NOWHERE;
         done++) {
        str_add_part(vm, out, str, copied, at);
        str_add(vm, out, with);
        copied = at += old->size_bytes;
        if (at == str->size_bytes)
            break;
        if (old->size_bytes == 0)
            str_next(str, &at);
    }
    str_add_part(vm, out, str, copied, str->size_bytes);
    return out;
}

static void add_recased(struct vm *vm, struct str *out, const struct str *str, size_t at,
                        size_t end, enum str_case target)
{
    vm_charge(vm, 2 * (end - at));
    while (at < end) {
        /* Short runs of one origin, so that the result always fits in `room`. */
        uint8_t room[1024];
        size_t start = at;
        bool from_client = str_from_client(str, at);
        while (at < end && at - start < sizeof room / 4 && str_from_client(str, at) == from_client)
            str_next(str, &at);
        size_t size_bytes = sizeof room;
        if (!(target == STR_UPPER ? u8_toupper : u8_tolower)(
                (const uint8_t *)str->data + start, at - start, NULL, NULL, room, &size_bytes))
            vm_fail_no_memory(vm);
        str_add_bytes(vm, out, room, size_bytes, from_client);
    }
}

struct str *str_recase(struct vm *vm, const struct str *str, enum str_case target)
{
    struct str *out = str_view(vm, str, 0, 0);
    add_recased(vm, out, str, 0, str->size_bytes, target);
    return out;
}

struct str *str_title(struct vm *vm, const struct str *str, bool (*ends_word)(ucs4_t))
{
    struct str *out = str_view(vm, str, 0, 0);
    for (size_t at = 0; at < str->size_bytes;) {
        bool from_client = str_from_client(str, at);
        ucs4_t code = str_next(str, &at);
        str_add_char(vm, out, uc_totitle(code), from_client);
        size_t rest = at;
        while (at < str->size_bytes && !(ends_word && ends_word(code)))
            code = str_next(str, &at);
        add_recased(vm, out, str, rest, at, STR_LOWER);
    }
    return out;
}

struct str *str_pad(struct vm *vm, struct str *str, int64_t width, const struct str *fill,
                    char align)
{
    int64_t length = (int64_t)str_length(vm, str);
    if (width <= length)
        return str;
    int64_t gap = width - length;
    int64_t before = gap / 2 + (align == 'c' ? gap & width & 1 : 0);
    if (align == '<' || align == '>')
        before = align == '<' ? 0 : gap;
    struct str *out = str_view(vm, str, 0, 0);
    str_repeat(vm, out, fill, before);
    str_add(vm, out, str);
    str_repeat(vm, out, fill, gap - before);
    return out;
}

bool str_has_case(struct vm *vm, const struct str *str, enum str_case wanted)
{
    vm_charge(vm, str->size_bytes);
    bool found = false;
    for (size_t at = 0; at < str->size_bytes;) {
        ucs4_t code = str_next(str, &at);
        if ((wanted == STR_UPPER ? uc_is_property_uppercase : uc_is_property_lowercase)(code))
            found = true;
        else if (uc_is_property_cased(code))
            return false;
    }
    return found;
}
