#include "server/chat/jinja/str.h"

#include <string.h>
#include <unistr.h>

/* `capacity_bytes` of text, then as many origins. */
struct str_store {
    struct object object;
    size_t used_bytes, capacity_bytes;
    char data[];
};

struct str *str_new(struct vm *vm)
{
    return str_borrow(vm, "");
}

struct str *str_borrow(struct vm *vm, const char *text)
{
    struct str *str = heap_alloc(vm, OBJECT_STR, sizeof *str, 0);
    str->data = text;
    str->size_bytes = strlen(text);
    return str;
}

struct str *str_view(struct vm *vm, const struct str *str, size_t start, size_t end)
{
    struct str *view = str_new(vm);
    view->markup = str->markup;
    if (start >= end)
        return view;
    view->data = str->data + start;
    view->origin = str->origin ? str->origin + start : NULL;
    view->size_bytes = end - start;
    view->store = str->store;
    view->from_client = str->from_client;
    if (view->size_bytes == str->size_bytes)
        view->char_count = str->char_count;
    return view;
}

struct str *str_marked(struct vm *vm, const struct str *str, bool markup)
{
    struct str *view = str_view(vm, str, 0, str->size_bytes);
    view->markup = markup;
    return view;
}

static void store_add(struct vm *vm, struct str_store *store, const struct str *from, size_t start,
                      size_t size_bytes)
{
    vm_charge_bytes(vm, size_bytes);
    char *end = store->data + store->used_bytes;
    memcpy(end, from->data + start, size_bytes);
    if (from->origin)
        memcpy(end + store->capacity_bytes, from->origin + start, size_bytes);
    else
        memset(end + store->capacity_bytes, from->from_client, size_bytes);
    store->used_bytes += size_bytes;
}

void str_add_part(struct vm *vm, struct str *out, const struct str *from, size_t start, size_t end)
{
    if (start >= end)
        return;
    size_t size_bytes = end - start;
    size_t total_bytes = out->size_bytes + size_bytes;
    if (total_bytes > vm->str_max_bytes)
        vm_fail_limit(vm, "output");
    struct str_store *store = out->store;
    if (!store || out->data + out->size_bytes != store->data + store->used_bytes ||
        size_bytes > store->capacity_bytes - store->used_bytes) {
        size_t capacity_bytes = total_bytes + out->size_bytes + 64;
        store = heap_alloc(vm, OBJECT_BYTES, sizeof *store, 2 * capacity_bytes);
        store->capacity_bytes = capacity_bytes;
        store_add(vm, store, out, 0, out->size_bytes);
        out->store = store;
        out->data = store->data;
        out->origin = (const uint8_t *)store->data + capacity_bytes;
    }
    store_add(vm, store, from, start, size_bytes);
    out->size_bytes = total_bytes;
    out->char_count = 0;
}

void str_add(struct vm *vm, struct str *out, const struct str *from)
{
    str_add_part(vm, out, from, 0, from->size_bytes);
}

void str_add_bytes(struct vm *vm, struct str *out, const void *data, size_t size_bytes,
                   bool from_client)
{
    str_add(vm, out,
            &(struct str){.data = data, .size_bytes = size_bytes, .from_client = from_client});
}

void str_add_char(struct vm *vm, struct str *out, ucs4_t code, bool from_client)
{
    uint8_t bytes[6];
    int size_bytes = u8_uctomb(bytes, code, sizeof bytes);
    if (size_bytes < 0)
        vm_fail(vm, "U+%X is not a character", code);
    str_add_bytes(vm, out, bytes, (size_t)size_bytes, from_client);
}

void str_puts(struct vm *vm, struct str *out, const char *text)
{
    str_add_bytes(vm, out, text, strlen(text), false);
}

void str_repeat(struct vm *vm, struct str *out, const struct str *piece, int64_t count)
{
    for (; count > 0 && piece->size_bytes > 0; count--)
        str_add(vm, out, piece);
}

bool str_from_client(const struct str *str, size_t at)
{
    return str->origin ? str->origin[at] : str->from_client;
}

bool str_is(const struct str *str, const char *text)
{
    return str->size_bytes > 0 && str->data[0] == text[0] && strlen(text) == str->size_bytes &&
           memcmp(str->data, text, str->size_bytes) == 0;
}

bool str_has_at(struct vm *vm, const struct str *str, size_t at, const struct str *part)
{
    if (at > str->size_bytes || part->size_bytes > str->size_bytes - at)
        return false;
    vm_charge_bytes(vm, part->size_bytes);
    return memcmp(str->data + at, part->data, part->size_bytes) == 0;
}

size_t str_find(struct vm *vm, const struct str *str, size_t from, const struct str *part)
{
    const char *hit =
        memmem(str->data + from, str->size_bytes - from, part->data, part->size_bytes);
    size_t end = hit ? (size_t)(hit - str->data) + part->size_bytes : str->size_bytes;
    vm_charge(vm, 1 + (end - from) / 8);
    return hit ? (size_t)(hit - str->data) : STR_NOWHERE;
}

size_t str_find_last(struct vm *vm, const struct str *str, size_t end, const struct str *part)
{
    if (part->size_bytes == 0)
        return end;
    while (end >= part->size_bytes) {
        size_t starts = end - part->size_bytes + 1;
        const char *hit = memrchr(str->data, part->data[0], starts);
        size_t at = hit ? (size_t)(hit - str->data) : 0;
        vm_charge_bytes(vm, starts - at);
        if (str_has_at(vm, str, at, part))
            return at;
        end = at + part->size_bytes - 1;
    }
    return STR_NOWHERE;
}

ucs4_t str_next(const struct str *str, size_t *at)
{
    ucs4_t code = (uint8_t)str->data[*at];
    if (code < 0x80)
        ++*at;
    else
        *at += (size_t)u8_mbtouc(&code, (const uint8_t *)str->data + *at, str->size_bytes - *at);
    return code;
}

ucs4_t str_previous(const struct str *str, size_t *at)
{
    const uint8_t *data = (const uint8_t *)str->data;
    ucs4_t code = 0xfffd;
    const uint8_t *start = u8_prev(&code, data + *at, data);
    *at = start ? (size_t)(start - data) : *at - 1;
    return code;
}

size_t str_length(struct vm *vm, struct str *str)
{
    if (str->char_count == 0 && str->size_bytes > 0) {
        vm_charge(vm, str->size_bytes / 4);
        str->char_count = u8_mbsnlen((const uint8_t *)str->data, str->size_bytes);
    }
    return str->char_count;
}

size_t str_offset(struct vm *vm, struct str *str, size_t index)
{
    size_t length = str_length(vm, str);
    if (length == str->size_bytes)
        return index;
    bool forward = index <= length / 2;
    size_t distance = forward ? index : length - index;
    size_t at = forward ? 0 : str->size_bytes;
    vm_charge(vm, distance / 2);
    for (; distance > 0 && at != (forward ? str->size_bytes : 0); distance--)
        (forward ? str_next : str_previous)(str, &at);
    return at;
}
