/* Any footer with a right hash: the sections of one that is accepted lie within its file. */
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "engine/worker/kv/state_footer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    struct state_file_footer footer = {0};
    memcpy(&footer, data, MIN(size_bytes, sizeof footer));
    state_footer_seal(&footer);
    /* The one length that it may be accepted for. */
    uint64_t sum_bytes = 0;
    for (size_t i = 0; i < STATE_FILE_SECTION_COUNT; i++)
        sum_bytes += (uint64_t)footer.section_bytes[i];
    int64_t body_bytes = (int64_t)(sum_bytes & INT64_MAX);
    if (!state_footer_is_sound(&footer, footer.key, body_bytes))
        return 0;
    for (size_t i = 0; i < STATE_FILE_SECTION_COUNT; i++)
        if (footer.section_bytes[i] < 0 || state_footer_offset(&footer, i + 1) > body_bytes)
            abort();
    if (footer.token_count < 0)
        abort();
    return 0;
}
