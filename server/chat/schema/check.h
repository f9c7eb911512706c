/* Checks a finished value against a schema, for what a grammar cannot enforce. */
#ifndef SERVER_CHAT_SCHEMA_CHECK_H
#define SERVER_CHAT_SCHEMA_CHECK_H

#include "base/json.h"

/* `text` is the model's JSON. FAULT_INVALID about `param` says what is wrong with it, in words that
 * can follow "the answer ". */
int schema_check(const cJSON *schema, const struct buf *text, const char *param,
                 struct fault *fault);

#endif
