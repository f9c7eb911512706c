#include "admission/history.h"

void history_add(struct history *history, int64_t now_ms, struct headroom headroom)
{
    int64_t step = now_ms / HISTORY_STEP_MS;
    if (!history->begun)
        history->first_step = history->last_step = step;
    history->begun = true;
    history->first_step = MAX(history->first_step, step - HISTORY_STEPS + 1);
    while (history->last_step < step)
        history->ring[++history->last_step % HISTORY_STEPS].known = false;
    struct headroom *lowest = &history->ring[step % HISTORY_STEPS];
    if (headroom.known && (!lowest->known || headroom.bytes < lowest->bytes))
        *lowest = headroom;
}

cJSON *history_describe(const struct history *history)
{
    cJSON *object = cJSON_CreateObject();
    json_add_int(object, "step_seconds", HISTORY_STEP_MS / 1000);
    cJSON *points = cJSON_AddArrayToObject(object, "lowest_headroom_bytes");
    for (int64_t step = history->first_step; step <= history->last_step; step++) {
        const struct headroom *lowest = &history->ring[step % HISTORY_STEPS];
        json_attach(points, NULL,
                    lowest->known ? cJSON_CreateNumber((double)lowest->bytes) : cJSON_CreateNull());
    }
    return object;
}
