/* Turns a sound's file into samples of one channel, through libsndfile and libsamplerate. One
 * thread at a time. */
#ifndef ENGINE_WORKER_MEDIA_SOUND_H
#define ENGINE_WORKER_MEDIA_SOUND_H

#include "base/fault.h"
#include "engine/protocol/media.h"

enum {
    SOUND_MAX_S = 300,
    SOUND_RATE_MAX_HZ = 96000,
    /* At that length: the file's samples and the resampled ones, or libmtmd's copies of those and
     * of their spectrogram. */
    SOUND_PLANNED_BYTES = 224 << 20,
};

/* FAULT_BAD_FILE. */
int sound_start(struct fault *fault);

/* These fail as those of picture.h do. They count samples at `rate_hz`. */

/* Reads only what tells the length, which may be a little off. */
int sound_measure(const char *data, size_t size_bytes, int rate_hz, uint32_t *out_samples,
                  struct fault *fault);
/* For the caller to free. */
float *sound_decode(const char *data, size_t size_bytes, int rate_hz, uint32_t *out_samples,
                    struct fault *fault);

#endif
