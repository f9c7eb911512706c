/* Counts of each model's requests and tokens since the start, for /metrics. Thread-safe. */
#ifndef SERVER_INFERENCE_TRAFFIC_H
#define SERVER_INFERENCE_TRAFFIC_H

#include <stdint.h>

#include "base/buf.h"

enum traffic_outcome {
    TRAFFIC_DONE,
    TRAFFIC_FAILED,
    TRAFFIC_CANCELLED,
    TRAFFIC_OUTCOME_COUNT
};

struct traffic_run {
    const char *model; /* an id from the catalog, never a client's text */
    enum traffic_outcome outcome;
    int64_t prompt_tokens, cached_tokens, generated_tokens;
    int64_t first_token_ms; /* since the request arrived; negative if there was none */
    int64_t slot_wait_ms;   /* negative if it never asked for one */
    int64_t duration_ms;
};

void traffic_count_run(const struct traffic_run *run);

/* In Prometheus's text format. */
void traffic_write(struct buf *out);

#endif
