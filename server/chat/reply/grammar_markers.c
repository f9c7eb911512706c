/* Markers as rules. */
#include <string.h>

#include "server/chat/reply/grammar.h"

/* Line breaks are optional, since a family's templates differ in them. */
void add_marker(struct buf *body, const char *marker, size_t size_bytes, const char *name)
{
    const char *end = marker + MIN(size_bytes, strcspn(marker, MARKER_UNTIL));
    buf_puts(body, marker == end ? "\"\" " : "");
    while (marker < end) {
        size_t step_bytes = 1;
        if (*marker == MARKER_NAME[0] && name) {
            gbnf_literal(body, name, strlen(name));
        } else if (*marker == MARKER_NAME[0]) {
            buf_puts(body, "[^\\x00-\\x20<>\"`/] [^\\x00-\\x1F<>\"`]* ");
        } else if (*marker == MARKER_SKIP[0]) {
            buf_puts(body, "[a-zA-Z0-9_ -]{1,32} ");
        } else if (*marker == '\n') {
            step_bytes = MIN(strspn(marker, MARKER_SPACE), (size_t)(end - marker));
            gbnf_literal(body, marker, step_bytes);
            buf_puts(body, "? ");
        } else {
            step_bytes = MIN(strcspn(marker, MARKER_NAME MARKER_SKIP "\n"), (size_t)(end - marker));
            gbnf_literal(body, marker, step_bytes);
        }
        marker += step_bytes;
    }
}

int marker_rule(struct grammar_builder *builder, const char *marker, const char *name)
{
    struct buf body = {0};
    add_marker(&body, marker, SIZE_MAX, name);
    return gbnf_rule(&builder->gbnf, &body);
}

size_t marker_lead_bytes(const char *marker)
{
    return strcspn(marker, MARKER_NAME);
}

int before_name_rule(struct grammar_builder *builder, const char *marker)
{
    struct buf body = {0};
    add_marker(&body, marker, marker_lead_bytes(marker), NULL);
    return gbnf_rule(&builder->gbnf, &body);
}

int after_name_rule(struct grammar_builder *builder, const char *marker, const char *name)
{
    const char *at = marker + marker_lead_bytes(marker);
    return marker_rule(builder, *at ? at + 1 : at, name);
}
