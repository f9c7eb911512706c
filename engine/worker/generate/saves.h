/* Writes idle slots to files, unless computing them again is quicker or the save must not begin.
 * It learns the disk's speed, rests after a failure, and logs each outcome. */
#ifndef ENGINE_WORKER_GENERATE_SAVES_H
#define ENGINE_WORKER_GENERATE_SAVES_H

#include "engine/worker/generate/prefill_size.h"
#include "engine/worker/jobs/serve_setup.h"
#include "engine/worker/kv/state_store.h"

struct saves {
    struct cache *cache;
    const struct prefill_size *prefill;
    struct state_store store;
    int64_t timeout_ms;
    double bytes_per_ms;
    int64_t retry_at_ms;
    bool flush;
    struct slot_note *notes;
};

struct save {
    struct saves *saves;
    int32_t slot;
    int64_t size_bytes, start_us;
    int result;
};

/* Borrows its arguments. */
int saves_init(struct saves *saves, struct cache *cache, const struct prefill_size *prefill,
               const struct serve_setup *setup, struct fault *fault);
void saves_free(struct saves *saves);

/* Whether the slot has no file that is good enough, and is not quicker to compute again. */
bool saves_lack(const struct saves *saves, int32_t slot);
/* How long the slot would take to leave memory and come back. */
double saves_round_trip_ms(const struct saves *saves, int32_t slot);

/* Saves the slot if it lacks a file, or logs why not. The engine does nothing else meanwhile. */
void saves_write_now(struct saves *saves, int32_t slot, bool pauses_streams);
/* As saver_save_all. */
void saves_write_all(struct saves *saves, bool flush, void (*announce)(void));

/* One save in three parts, so that the long one can take turns with the engine's steps. It is tried
 * once for each use of the slot. False if it is not to begin. */
bool save_begin(struct save *save, struct saves *saves, int32_t slot);
/* Writes that `struct save`. It may run as the work of turns_start. */
void save_write(void *data);
/* `how` ends the log's line. */
void save_end(const struct save *save, const char *how);

#endif
