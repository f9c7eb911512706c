/* Equality of values as JSON Schema has it: 1 is 1.0, and the order of members does not count. */
#ifndef SERVER_CHAT_SCHEMA_EQUALITY_H
#define SERVER_CHAT_SCHEMA_EQUALITY_H

#include "server/chat/schema/validator.h"

bool values_are_equal(struct validator *validator, const cJSON *a, const cJSON *b);
bool items_are_unique(struct validator *validator, const cJSON *array);

#endif
