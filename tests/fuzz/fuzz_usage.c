/* Any answer of an external engine: its figures are never negative, and add no time. */
#include <stdlib.h>

#include "server/proxy/usage.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    struct reported_usage usage = {0};
    struct record record = {.spent_us[PHASE_EXTERNAL] = 5000};
    usage_read((const char *)data, size_bytes, &usage);
    usage_record(&usage, &record);
    struct record_times times = record_times(&record);
    if (record.cached_tokens < 0 || record.prefilled_tokens < 0 || record.generated_tokens < 0 ||
        times.prompt_ms < 0 || times.predicted_ms < 0 || times.external_ms < 0 ||
        times.total_ms != 5)
        abort();
    return 0;
}
