#include "base/api_keys.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"

enum {
    KEYS_MAX = 1024,
    KEY_FILE_MAX_BYTES = 1 << 20,
};

bool key_set(struct key *key, const char *text)
{
    size_t size_bytes = strlen(text);
    while (size_bytes > 0 && isspace((unsigned char)text[size_bytes - 1]))
        size_bytes--;
    *key = (struct key){0};
    memcpy(key->text, text, MIN(size_bytes, (size_t)KEY_MAX_BYTES));
    return size_bytes > 0 && size_bytes <= KEY_MAX_BYTES;
}

static int add_line(const char *line, const char *origin, int line_number, struct buf *out,
                    struct fault *fault)
{
    line += strspn(line, " \t\r\v\f");
    if (!line[0] || line[0] == '#')
        return 0;
    struct key key;
    if (!key_set(&key, line) || out->size_bytes == KEYS_MAX * sizeof key)
        return fault_set(fault, FAULT_INVALID, "%s:%d: at most %d keys of %d bytes each are read",
                         origin, line_number, KEYS_MAX, KEY_MAX_BYTES);
    for (const char *at = key.text; *at; at++) {
        if (!isgraph((unsigned char)*at))
            return fault_set(fault, FAULT_INVALID,
                             "%s:%d: a key is printable ASCII without spaces, one to a line",
                             origin, line_number);
    }
    buf_add(out, &key, sizeof key);
    return out->failed ? fault_no_memory(fault) : 0;
}

static int parse(struct buf *text, const char *origin, struct buf *out, struct fault *fault)
{
    if (strlen(buf_text(text)) != text->size_bytes)
        return fault_set(fault, FAULT_INVALID, "the key file %s is not UTF-8 text", origin);
    char *rest = text->data;
    if (rest)
        rest += text_bom_bytes(rest);
    for (int line_number = 1; rest; line_number++) {
        if (add_line(strsep(&rest, "\n"), origin, line_number, out, fault) < 0)
            return -1;
    }
    return out->size_bytes ? 0 : fault_set(fault, FAULT_INVALID, "%s holds no key", origin);
}

int api_keys_read(const char *path, struct buf *out, struct fault *fault)
{
    struct buf text = {0};
    int error = -file_read(path, KEY_FILE_MAX_BYTES, &text);
    int result = error ? fault_set(fault, FAULT_INVALID, "cannot read the key file %s: %s", path,
                                   strerror(error))
                       : parse(&text, path, out, fault);
    buf_free(&text);
    return result;
}

int api_keys_from_environment(const char *name, struct buf *out, struct fault *fault)
{
    const char *value = getenv(name);
    if (!value || !value[0])
        return 0;
    struct buf text = {0};
    buf_puts(&text, value);
    int result = text.failed ? fault_no_memory(fault) : parse(&text, name, out, fault);
    buf_free(&text);
    return result;
}
