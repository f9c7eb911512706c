#include "engine/worker/jobs/grammar_size.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "engine/grammar/program.h"

enum {
    /* With a byte of marks, and the room that a growing buffer has to spare. */
    STEP_BYTES = 2 * sizeof(struct grammar_step) + 1,
    /* For each byte of the text: "?" can make five steps, and "." two ranges. */
    TEXT_STEPS = 5,
    TEXT_RANGES_BYTES = 4 * sizeof(struct grammar_range),
};

int64_t grammar_size_bytes(const char *grammar)
{
    int64_t steps = 0, ranges_bytes = 0;
    bool count_may_follow = false;
    for (const char *at = grammar; at && *at; at++) {
        /* What only looks like a count, in a text or a comment, makes the bound a little loose. */
        long turns = count_may_follow && isdigit((unsigned char)*at) ? strtol(at, NULL, 10) : 0;
        /* A line's end may be that of a comment between the braces. */
        if (*at != ' ' && *at != '\t')
            count_may_follow = strchr("{,\r\n", *at) != NULL;
        steps += TEXT_STEPS + 2 * MIN(turns, GRAMMAR_STEPS_MAX);
        ranges_bytes += *at == '.' ? TEXT_RANGES_BYTES : TEXT_RANGES_BYTES / 2;
    }
    return STEP_BYTES * MIN(steps, GRAMMAR_STEPS_MAX) + ranges_bytes;
}
