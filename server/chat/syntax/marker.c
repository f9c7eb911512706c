#include "server/chat/syntax/marker.h"

#include <string.h>

enum {
    SKIP_MAX_BYTES = 64
};

bool marker_is_space(char byte)
{
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

/* `after` is the marker after its name. */
static bool ends_name(char byte, const char *after)
{
    return (unsigned char)byte < ' ' || strchr("<\"`", byte) || byte == *after ||
           (*after == MARKER_UNTIL[0] && strchr(after, byte));
}

static enum match ran_out(struct marker_text text)
{
    return text.complete ? MATCH_NO : MATCH_UNDECIDED;
}

/* Reads a name at found->size_bytes. */
static enum match match_name(const char *after, struct marker_text text, struct marker_found *found)
{
    size_t start = found->size_bytes;
    size_t end = start;
    while (end < text.size_bytes && !ends_name(text.data[end], after))
        end++;
    if (end == text.size_bytes)
        return ran_out(text);
    if (end == start || marker_is_space(text.data[start]))
        return MATCH_NO;
    found->size_bytes = end;
    while (marker_is_space(text.data[end - 1]))
        end--;
    found->name = text.data + start;
    found->name_bytes = end - start;
    return MATCH_YES;
}

/* Matches from found->size_bytes, up to the marker's end or its next MARKER_SKIP. */
static enum match match_run(const char **marker, struct marker_text text,
                            struct marker_found *found)
{
    for (; **marker && **marker != MARKER_SKIP[0]; ++*marker) {
        if (**marker == MARKER_UNTIL[0]) {
            *marker = "";
            break;
        }
        if (marker_is_space(**marker))
            continue;
        while (found->size_bytes > 0 && found->size_bytes < text.size_bytes &&
               marker_is_space(text.data[found->size_bytes]))
            found->size_bytes++;
        if (found->size_bytes == text.size_bytes)
            return ran_out(text);
        if (**marker == MARKER_NAME[0]) {
            enum match match = match_name(*marker + 1, text, found);
            if (match != MATCH_YES)
                return match;
        } else if (text.data[found->size_bytes++] != **marker) {
            return MATCH_NO;
        }
    }
    return MATCH_YES;
}

/* Skips as little as lets the next run match. */
static enum match match_after_skip(const char **marker, struct marker_text text,
                                   struct marker_found *found)
{
    for (size_t skipped = 0; skipped <= SKIP_MAX_BYTES; skipped++) {
        const char *rest = *marker + 1;
        struct marker_found attempt = *found;
        attempt.size_bytes += skipped;
        if (attempt.size_bytes > text.size_bytes)
            break;
        enum match match = match_run(&rest, text, &attempt);
        if (match != MATCH_NO) {
            *marker = rest;
            *found = attempt;
            return match;
        }
    }
    return MATCH_NO;
}

enum match marker_match(const char *marker, struct marker_text text, struct marker_found *out)
{
    if (!marker)
        return MATCH_NO;
    if (text.size_bytes >= MARKER_WINDOW_BYTES) {
        text.size_bytes = MARKER_WINDOW_BYTES;
        text.complete = true;
    }
    *out = (struct marker_found){0};
    enum match match = match_run(&marker, text, out);
    while (match == MATCH_YES && *marker)
        match = match_after_skip(&marker, text, out);
    return match == MATCH_YES && out->size_bytes == 0 ? MATCH_NO : match;
}

bool marker_holds_name(const char *marker, const char *name)
{
    size_t size_bytes = strlen(name);
    if (size_bytes == 0 || size_bytes > MARKER_WINDOW_BYTES / 2 || marker_is_space(name[0]) ||
        marker_is_space(name[size_bytes - 1]))
        return false;
    for (const char *at = marker; (at = strchr(at, MARKER_NAME[0])); at++)
        for (size_t i = 0; i < size_bytes; i++)
            if (ends_name(name[i], at + 1))
                return false;
    return true;
}

const char *marker_last_tag(const char *marker)
{
    const char *tag = strrchr(marker, '<');
    size_t size_bytes = tag ? strcspn(tag, ">" MARKER_NAME MARKER_SKIP "\n") : 0;
    return tag && tag[size_bytes] == '>' && !tag[size_bytes + 1] ? tag : marker + strlen(marker);
}
