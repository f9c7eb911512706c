#include "tests/support/replies.h"

#include <stdlib.h>
#include <string.h>
#include <unistr.h>

#include "server/chat/schema/schema.h"

struct transcript {
    struct buf json;
    int last_part;
};

static void record(void *owner, enum reply_part part, const char *text, size_t size_bytes)
{
    struct transcript *transcript = owner;
    int last_part = transcript->last_part;
    if (size_bytes == 0 || strlen(text) != size_bytes ||
        u8_check((const uint8_t *)text, size_bytes) ||
        (part == REPLY_CALL_ARGUMENTS && last_part < REPLY_CALL_NAME))
        abort();
    if ((int)part != last_part || part == REPLY_CALL_NAME)
        buf_printf(&transcript->json, "%s[%d, \"", last_part < 0 ? "" : "\"], ", part);
    schema_escape(&transcript->json, text, size_bytes);
    transcript->last_part = (int)part;
}

char *replies_parse(const struct reply_rules *rules, const char *answer, size_t first_bytes,
                    size_t step_bytes, bool cut_off)
{
    struct transcript transcript = {.last_part = -1};
    buf_putc(&transcript.json, '[');
    struct reply_parser *parser = reply_parser_create(rules, record, &transcript);
    for (size_t wanted = first_bytes; *answer; wanted = step_bytes) {
        size_t size_bytes = strnlen(answer, wanted);
        while ((answer[size_bytes] & 0xC0) == 0x80)
            size_bytes++;
        if (reply_parser_feed(parser, answer, size_bytes) < 0)
            abort();
        answer += size_bytes;
    }
    if (reply_parser_finish(parser, cut_off) < 0)
        abort();
    reply_parser_free(parser);
    buf_puts(&transcript.json, transcript.last_part < 0 ? "]" : "\"]]");
    return buf_take(&transcript.json);
}
