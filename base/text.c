#include "base/text.h"

#include <stdint.h>
#include <string.h>
#include <sys/random.h>
#include <unictype.h>
#include <unistr.h>

bool text_starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

size_t text_bom_bytes(const char *text)
{
    static const char mark[] = "\xEF\xBB\xBF";
    return text_starts_with(text, mark) ? strlen(mark) : 0;
}

void text_scrub(char *text)
{
    uint8_t *at = (uint8_t *)text;
    const uint8_t *end = at + strlen(text);
    while ((at = (uint8_t *)u8_check(at, (size_t)(end - at))))
        *at++ = '?';
}

void text_flatten(char *text)
{
    text_scrub(text);
    ucs4_t code = 0;
    for (int size_bytes; (size_bytes = u8_strmbtouc(&code, (uint8_t *)text)) > 0;) {
        if (uc_is_cntrl(code))
            memset(text, ' ', (size_t)size_bytes);
        text += size_bytes;
    }
}

void text_random_hex(char *out, unsigned size_bytes)
{
    /* Requests of up to 256 bytes are never short or interrupted. */
    ssize_t got_bytes = getrandom(out, size_bytes - 1, 0);
    ssize_t i = 0;
    for (; i < got_bytes; i++)
        out[i] = "0123456789abcdef"[out[i] & 15];
    out[i] = '\0';
}
