#include "engine/worker/jobs/grammar_size.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"

enum {
    ELEMENT_BYTES = 8,
    RULE_BYTES = 56, /* a vector, the allocator's share of its block, and its last element */
    TURN_BYTES = RULE_BYTES + 3 * ELEMENT_BYTES, /* each turn of a repetition is a rule */
    TURNS_MAX = 2000,                            /* libllama spells out no more */
};

/* Of one job. Results past it wait their turn. */
static const int64_t COPIES_MAX_BYTES = 16 * MIB;

/* Moves *at to the end of a literal or a class, which has at most an element for each character. */
static int64_t count_characters(const char **at, char end)
{
    int64_t count = 0;
    for (++*at; **at && **at != end; ++*at) {
        count += ((unsigned char)**at & 0xC0) != 0x80;
        *at += **at == '\\' && (*at)[1];
    }
    *at -= !**at;
    return count;
}

static int64_t compiled_bytes(const char *grammar)
{
    int64_t size_bytes = 0;
    for (const char *at = grammar; *at; at++) {
        if (*at == '"' || *at == '[') {
            size_bytes += ELEMENT_BYTES * count_characters(&at, *at == '"' ? '"' : ']');
        } else if (*at == '=') {
            size_bytes += RULE_BYTES;
        } else if (strchr("*+?(", *at)) {
            size_bytes += TURN_BYTES;
        } else if (*at == '{' || *at == ',') {
            long turns = strtol(at + 1, NULL, 10);
            size_bytes += TURN_BYTES * MAX(MIN(turns, TURNS_MAX), 1);
        } else if (*at == '|' || (isalnum((unsigned char)*at) && !isalnum((unsigned char)at[1]))) {
            size_bytes += ELEMENT_BYTES;
        }
    }
    return size_bytes;
}

struct grammar_size grammar_size_of(const struct engine_job *request)
{
    int64_t results = MAX((int64_t)request->prompt_count * request->choices, 1);
    int64_t each_bytes = request->grammar ? compiled_bytes(request->grammar) : 0;
    int64_t copies = MIN(MIN(results, ENGINE_CHOICES_MAX), COPIES_MAX_BYTES / MAX(each_bytes, 1));
    copies = MAX(copies, 1);
    return (struct grammar_size){(int32_t)copies, (copies + 1) * each_bytes};
}
