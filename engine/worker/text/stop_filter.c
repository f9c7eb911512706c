#include "engine/worker/text/stop_filter.h"

#include <string.h>
#include <unistr.h>

static const char replacement[] = "\xEF\xBF\xBD";

static void match_character(struct stop_filter *filter, const char *bytes, size_t size_bytes)
{
    buf_add(&filter->text, bytes, size_bytes);
    if (filter->text.failed)
        return;
    size_t found_bytes = 0;
    filter->held_bytes = 0;
    for (size_t i = 0; i < filter->stop_count && !filter->paused; i++) {
        uint16_t matched_bytes = filter->matched_bytes[i];
        for (size_t at = 0; at < size_bytes; at++)
            matched_bytes = substring_advance(&filter->stops[i], matched_bytes, bytes[at]);
        filter->matched_bytes[i] = matched_bytes;
        filter->held_bytes = MAX(filter->held_bytes, matched_bytes);
        if (matched_bytes == filter->stops[i].size_bytes && matched_bytes > found_bytes) {
            found_bytes = matched_bytes;
            filter->stop_index = (int32_t)i;
        }
    }
    if (found_bytes) {
        buf_truncate(&filter->text, filter->text.size_bytes - found_bytes);
        filter->held_bytes = 0;
        filter->stopped = true;
    }
}

static void add_character(struct stop_filter *filter, const char *bytes, size_t size_bytes)
{
    enum line_verdict verdict = line_limit_take(&filter->lines, *bytes);
    if (verdict != LINE_ENDS_BEFORE)
        match_character(filter, bytes, size_bytes);
    if (verdict != LINE_GOES_ON && !filter->stopped) {
        filter->stopped = filter->limited = true;
        filter->held_bytes = 0;
    }
}

static void replace_partial(struct stop_filter *filter)
{
    filter->partial_bytes = 0;
    add_character(filter, replacement, strlen(replacement));
}

static void add_byte(struct stop_filter *filter, uint8_t byte)
{
    enum {
        INCOMPLETE = -2
    };
    if (filter->stopped)
        return;
    filter->partial[filter->partial_bytes++] = byte;
    ucs4_t character = 0;
    int size_bytes = u8_mbtoucr(&character, filter->partial, filter->partial_bytes);
    if (size_bytes == INCOMPLETE)
        return;
    if (size_bytes > 0 && character) {
        filter->partial_bytes = 0;
        add_character(filter, (const char *)filter->partial, (size_t)size_bytes);
        return;
    }
    /* A byte that breaks a character may start the next one. */
    bool again = filter->partial_bytes > 1;
    replace_partial(filter);
    if (again)
        add_byte(filter, byte);
}

void stop_filter_add(struct stop_filter *filter, const char *bytes, size_t size_bytes)
{
    for (size_t i = 0; i < size_bytes; i++)
        add_byte(filter, (uint8_t)bytes[i]);
}

void stop_filter_end(struct stop_filter *filter)
{
    if (filter->partial_bytes)
        replace_partial(filter);
    filter->held_bytes = 0;
}

size_t stop_filter_ready_bytes(const struct stop_filter *filter)
{
    return filter->text.size_bytes - filter->held_bytes;
}
