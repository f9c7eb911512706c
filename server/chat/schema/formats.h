/* The values of "format" that roomd knows, as patterns. Each admits all that its RFC does, since a
 * grammar that is too narrow changes what the model copies. Any other format is an annotation. */
#ifndef SERVER_CHAT_SCHEMA_FORMATS_H
#define SERVER_CHAT_SCHEMA_FORMATS_H

#include "base/json.h"

struct string_format {
    const char *name, *pattern;
    /* NULL, or a slightly wider pattern whose automaton is small enough to count characters in. */
    const char *light_pattern;
    size_t max_characters; /* 0 for no limit */
};

/* The format that `schema` asks for, or NULL. */
const struct string_format *string_format_of(const cJSON *schema);

#endif
