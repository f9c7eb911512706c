#include "server/records/cache_miss.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"

void cache_miss_blur(struct cache_miss *miss)
{
    if (miss->shared_tokens > miss->cached_tokens)
        miss->shared_tokens = miss->place.offset_bytes = -1;
}

const char *miss_cause_name(enum miss_cause cause)
{
    static const char *const NAMES[MISS_CAUSE_COUNT] = {
        [MISS_EMPTY] = "empty",
        [MISS_CHANGED] = "changed",
        [MISS_EVICTED] = "evicted",
        [MISS_NO_RESUME_POINT] = "no_resume_point",
    };
    return NAMES[cause];
}

const char *prompt_part_name(enum prompt_part part)
{
    static const char *const NAMES[PROMPT_PART_COUNT] = {
        [PROMPT_PART_MESSAGE] = "message",
        [PROMPT_PART_TEMPLATE] = "template",
        [PROMPT_PART_TOOLS] = "tools",
    };
    return NAMES[part];
}

PRINTF_LIKE(2, 3) static void say(struct miss_text *out, const char *format, ...)
{
    size_t used_bytes = strlen(out->text);
    va_list args;
    va_start(args, format);
    (void)vsnprintf(out->text + used_bytes, sizeof out->text - used_bytes, format, args);
    va_end(args);
}

static void say_where(struct miss_text *out, const struct cache_miss *miss)
{
    const struct prompt_place *place = &miss->place;
    if (place->part == PROMPT_PART_TOOLS)
        say(out, " in the tool definitions");
    else if (place->message)
        say(out, " %s message %d of %d (%s)",
            place->part == PROMPT_PART_MESSAGE ? "in" : "just before", place->message,
            place->message_count, place->role);
    else if (place->part == PROMPT_PART_TEMPLATE)
        say(out, " after the last message");
    else if (miss->shared_tokens >= 0)
        say(out, " after %d tokens", miss->shared_tokens);
    if (place->offset_bytes >= 0)
        say(out, ", near byte %d", place->offset_bytes);
}

struct miss_text cache_miss_explain(const struct cache_miss *miss)
{
    struct miss_text out = {""};
    const char *nearest = miss->on_disk ? "saved conversation" : "cached prompt";
    if (miss->cause == MISS_EMPTY) {
        say(&out, "the model had nothing cached");
    } else if (*miss->earlier_id) {
        say(&out, "goes on from request %s, which had left the cache", miss->earlier_id);
    } else if (miss->cause == MISS_EVICTED) {
        say(&out, "goes on from a prompt that had been cut short");
        say_where(&out, miss);
        say(&out, ", to make room");
    } else if (miss->cause == MISS_NO_RESUME_POINT) {
        say(&out, "goes on from a %s, but could resume only after %d tokens", nearest,
            miss->cached_tokens);
    } else if (miss->cause == MISS_CHANGED) {
        say(&out, "parted from the nearest %s", nearest);
        say_where(&out, miss);
        if (miss->shared_tokens - miss->cached_tokens >= MISS_RESUME_LEAST_TOKENS)
            say(&out, "; of the %d tokens before that, the model could resume only after %d",
                miss->shared_tokens, miss->cached_tokens);
    }
    return out;
}
