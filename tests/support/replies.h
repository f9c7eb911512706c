/* Runs the reply parser over a whole answer. */
#ifndef TESTS_SUPPORT_REPLIES_H
#define TESTS_SUPPORT_REPLIES_H

#include "server/chat/reply/reply.h"

/* Feeds `first_bytes` and then `step_bytes` at a time, rounded up to whole characters. Returns the
 * joined parts, for the caller to free: a JSON array of [enum reply_part, text]. Aborts if the
 * parser breaks its contract. */
char *replies_parse(const struct reply_rules *rules, const char *answer, size_t first_bytes,
                    size_t step_bytes, bool cut_off);

#endif
