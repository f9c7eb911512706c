/* What an external engine's answer says of its own tokens and times. */
#ifndef SERVER_PROXY_USAGE_H
#define SERVER_PROXY_USAGE_H

#include "server/records/record.h"

/* Zero stands for a figure that it has not given. */
struct reported_usage {
    int64_t prompt_tokens, cached_tokens, generated_tokens;
    int64_t prompt_us, predicted_us;
};

/* Takes a piece of the answer: JSON, or events of JSON. It reads each `usage` in it, as OpenAI
 * and Anthropic write that, and llama-server's `timings`. A later figure replaces an earlier one.
 */
void usage_read(const char *text, size_t size_bytes, struct reported_usage *usage);
/* Once the engine has done. Its own times are taken out of the record's external time. */
void usage_record(const struct reported_usage *usage, struct record *record);

#endif
