#include "engine/worker/generate/idle_cells.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/protocol/model.h"
#include "engine/worker/generate/saver.h"
#include "engine/worker/kv/reuse.h"

enum {
    /* Attention reads a cell about a hundred times as fast as a disk writes or reads it, so after
     * this many steps an idle one has cost as much as its save and its restore. */
    STALE_STEPS = 256,
    /* On a busy engine a move holds others up, and an agent sits out that many while a tool runs.
     */
    BUSY_STALE_STEPS = 8 * STALE_STEPS,
    STALE_LEAST_CELLS = 8192,
    LOOK_EVERY_STEPS = 32, /* a look reads the saved files' tokens */
    STAY_MS = 600000,      /* after the disk had no room for all */
    REST_MS = 250,         /* an agent's next turn often comes at once */
};

int idle_cells_init(struct idle_cells *idle, struct scheduler *scheduler, int32_t max_pause_ms,
                    struct fault *fault)
{
    *idle = (struct idle_cells){
        .scheduler = scheduler,
        .max_pause_ms = max_pause_ms,
        .busy_at_step = calloc((size_t)scheduler->cache->slot_count, sizeof *idle->busy_at_step),
    };
    return idle->busy_at_step ? 0 : fault_no_memory(fault);
}

void idle_cells_free(struct idle_cells *idle)
{
    free(idle->busy_at_step);
}

void idle_cells_note_step(struct idle_cells *idle)
{
    idle->steps++;
    idle->stepped_ms = clock_now_ms();
    for (int32_t slot = 0; slot < idle->scheduler->cache->slot_count; slot++)
        if (idle->scheduler->running[slot])
            idle->busy_at_step[slot] = idle->steps;
}

static bool is_stale(const struct idle_cells *idle, int32_t slot, uint64_t least_steps)
{
    return !idle->scheduler->running[slot] && idle->steps - idle->busy_at_step[slot] >= least_steps;
}

/* 0 unless they are enough for a move. */
static int32_t stale_cells(const struct idle_cells *idle, uint64_t least_steps)
{
    const struct cache *cache = idle->scheduler->cache;
    if (!idle->scheduler->saver || !cache->pool_cells || clock_now_ms() < idle->stays_until_ms)
        return 0;
    int32_t cells = 0;
    for (int32_t slot = 0; slot < cache->slot_count; slot++)
        if (is_stale(idle, slot, least_steps))
            cells += reuse_own_cells(cache, slot, 0);
    return cells >= MAX(STALE_LEAST_CELLS, cache->used_cells / 2) ? cells : 0;
}

static void empty_pool(struct idle_cells *idle, int32_t stale)
{
    struct cache *cache = idle->scheduler->cache;
    for (int32_t slot = 0; slot < cache->slot_count; slot++)
        saver_save_now(idle->scheduler->saver, slot);
    for (int32_t slot = 0; slot < cache->slot_count; slot++) {
        if (saver_lacks(idle->scheduler->saver, slot)) {
            idle->stays_until_ms = clock_now_ms() + STAY_MS;
            return;
        }
    }
    for (int32_t slot = 0; slot < cache->slot_count; slot++)
        cache_truncate(cache, slot, 0);
    log_info(ENGINE_NOTICE
             "moved the conversations to disk, since %d idle tokens slowed the others",
             stale);
}

/* Whether a slot that has been idle for that long is being saved, between steps. */
static bool saves_a_slot(const struct idle_cells *idle, uint64_t least_steps)
{
    for (int32_t slot = 0; slot < idle->scheduler->cache->slot_count; slot++)
        if (is_stale(idle, slot, least_steps) && saver_begin_save(idle->scheduler->saver, slot))
            return true;
    return false;
}

static bool answers_can_wait(const struct idle_cells *idle)
{
    struct scheduler *scheduler = idle->scheduler;
    double pause_ms = 0;
    for (int32_t slot = 0; slot < scheduler->cache->slot_count; slot++) {
        const struct sequence *sequence = scheduler->running[slot];
        bool stale = is_stale(idle, slot, BUSY_STALE_STEPS);
        if (stale && saver_lacks(scheduler->saver, slot))
            return false;
        if (sequence && sequence->run.count == sequence->prompt_count)
            return false;
        if (!stale)
            pause_ms += saver_round_trip_ms(scheduler->saver, slot);
    }
    return !idle->max_pause_ms || pause_ms <= idle->max_pause_ms;
}

void idle_cells_step(struct idle_cells *idle)
{
    bool busy = idle->scheduler->running_count > 0;
    if (busy && idle->steps % LOOK_EVERY_STEPS)
        return;
    int32_t stale = stale_cells(idle, BUSY_STALE_STEPS);
    if (!stale || saves_a_slot(idle, BUSY_STALE_STEPS) || (busy && !answers_can_wait(idle)))
        return;
    while (idle->scheduler->running_count)
        scheduler_pause_one(idle->scheduler);
    empty_pool(idle, stale);
}

bool idle_cells_rest(struct idle_cells *idle)
{
    if (!idle->stepped_ms || clock_now_ms() - idle->stepped_ms < REST_MS)
        return false;
    int32_t stale = stale_cells(idle, STALE_STEPS);
    if (stale && saves_a_slot(idle, 0))
        return true;
    idle->stepped_ms = 0;
    if (stale)
        empty_pool(idle, stale);
    return false;
}
