#include "server/records/record.h"

#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/util.h"

void record_text(char *array, size_t capacity_bytes, const char *text)
{
    (void)snprintf(array, capacity_bytes, "%s", text ? text : "");
    text_flatten(array);
}

void record_enter_at(struct record *record, enum phase phase, int64_t at_us)
{
    int64_t now_us = clock_kernel_us();
    at_us = MAX(MIN(at_us, now_us), record->phase_since_us);
    record->spent_us[record->phase] += at_us - record->phase_since_us;
    record->phase = phase;
    record->phase_since_us = at_us;
}

void record_enter(struct record *record, enum phase phase)
{
    record_enter_at(record, phase, CLOCK_NEVER);
}

void record_fail(struct record *record, const char *cause, const char *detail)
{
    if (*record->cause)
        return;
    RECORD_TEXT(record->cause, cause);
    RECORD_TEXT(record->detail, detail);
}

void record_cancel(struct record *record, const char *cause)
{
    record->cancelled |= !*record->cause;
    record_fail(record, cause, "");
}

static double ms_of(int64_t span_us)
{
    return (double)span_us / 1000;
}

static double rate_of(int64_t tokens, int64_t span_us)
{
    return span_us > 0 ? round((double)tokens * 1e8 / (double)span_us) / 100 : 0;
}

struct record_times record_times(const struct record *record)
{
    const int64_t *spent_us = record->spent_us;
    int64_t total_us = 0;
    for (enum phase phase = 0; phase < PHASE_COUNT; phase++)
        total_us += spent_us[phase];
    return (struct record_times){
        .queue_ms = ms_of(spent_us[PHASE_PREPARING] + spent_us[PHASE_ROOM] + spent_us[PHASE_SLOT]),
        .load_ms = ms_of(spent_us[PHASE_LOAD]),
        .prompt_ms = ms_of(spent_us[PHASE_PROMPT]),
        .predicted_ms = ms_of(spent_us[PHASE_ANSWER]),
        .external_ms = ms_of(spent_us[PHASE_EXTERNAL]),
        .send_ms = ms_of(spent_us[PHASE_SENDING]),
        .total_ms = ms_of(total_us),
        .room_ms = ms_of(spent_us[PHASE_ROOM]),
        .slot_ms = ms_of(spent_us[PHASE_SLOT]),
        .prompt_per_second = rate_of(record->prefilled_tokens, spent_us[PHASE_PROMPT]),
        .predicted_per_second = rate_of(record->generated_tokens, spent_us[PHASE_ANSWER]),
    };
}

const char *record_state(const struct record *record)
{
    static const char *const PHASES[PHASE_COUNT] = {
        [PHASE_PREPARING] = "preparing",   [PHASE_ROOM] = "waiting_for_room",
        [PHASE_LOAD] = "loading",          [PHASE_SLOT] = "waiting_for_slot",
        [PHASE_PROMPT] = "reading_prompt", [PHASE_ANSWER] = "generating",
        [PHASE_EXTERNAL] = "external",     [PHASE_SENDING] = "sending",
    };
    if (!record->ended)
        return PHASES[record->phase];
    if (record->cancelled)
        return "cancelled";
    return *record->cause ? "failed" : "done";
}
