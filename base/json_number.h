/* Numbers keep their text. A double cannot hold 1234567890123456789, or tell 1.0 from 1, so
 * json_parse leaves the text of every number but a short integer in its `valuestring`. */
#ifndef BASE_JSON_NUMBER_H
#define BASE_JSON_NUMBER_H

#include "base/json.h"

enum {
    JSON_NUMBER_SPARE_BYTES = 32
};

/* A number as it was written, or else in its shortest form, for which `spare` is the room. */
const char *json_number_text(const cJSON *number, char spare[JSON_NUMBER_SPARE_BYTES]);

/* A copy that prints its numbers as they were written, and is of no other use. NULL without
 * memory. */
cJSON *json_copy_to_print(const cJSON *item);

/* ---- For parsing a `text` that has passed json_check ---- */

/* cJSON reads no number of over 63 characters. Returns a copy of `text` in which those are 0, for
 * cJSON_free, or NULL if there are none. */
char *json_hide_long_numbers(const char *text, size_t size_bytes);
/* `tree` was parsed from `text`. False without memory. */
bool json_keep_numbers(cJSON *tree, const char *text);

#endif
