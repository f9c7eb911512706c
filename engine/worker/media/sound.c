#include "engine/worker/media/sound.h"

#include <math.h>
#include <samplerate.h>
#include <sndfile.h>
#include <stdlib.h>
#include <string.h>

#include "engine/worker/media/late_library.h"

enum {
    RATE_MIN_HZ = 4000,
    LEAST_PART_OF_A_SECOND = 10,
    BLOCK_VALUES = 4096, /* libsndfile allows 1,024 channels */
};

static struct {
    LATE_FUNCTION(sf_open_virtual);
    LATE_FUNCTION(sf_readf_float);
    LATE_FUNCTION(sf_strerror);
    LATE_FUNCTION(sf_close);
    LATE_FUNCTION(src_simple);
} audio;

int sound_start(struct fault *fault)
{
    const struct late_symbol reading[] = {
        LATE_SYMBOL(audio, sf_open_virtual), LATE_SYMBOL(audio, sf_readf_float),
        LATE_SYMBOL(audio, sf_strerror), LATE_SYMBOL(audio, sf_close)};
    if (late_library_open(SOUND_LIBRARY, reading, COUNT_OF(reading), fault) < 0)
        return -1;
    const struct late_symbol resampling[] = {LATE_SYMBOL(audio, src_simple)};
    return late_library_open(RESAMPLING_LIBRARY, resampling, COUNT_OF(resampling), fault);
}

struct sound_file {
    const char *data;
    sf_count_t size_bytes, at_bytes;
    SF_INFO info;
    SNDFILE *handle;
};

static sf_count_t on_length(void *owner)
{
    return ((const struct sound_file *)owner)->size_bytes;
}

static sf_count_t on_tell(void *owner)
{
    return ((const struct sound_file *)owner)->at_bytes;
}

static sf_count_t on_seek(sf_count_t offset_bytes, int whence, void *owner)
{
    struct sound_file *file = owner;
    sf_count_t base_bytes = whence == SEEK_CUR ? file->at_bytes : 0;
    if (whence == SEEK_END)
        base_bytes = file->size_bytes;
    file->at_bytes =
        base_bytes + MAX(MIN(offset_bytes, file->size_bytes - base_bytes), -base_bytes);
    return file->at_bytes;
}

static sf_count_t on_read(void *out, sf_count_t size_bytes, void *owner)
{
    struct sound_file *file = owner;
    size_bytes = MAX(MIN(size_bytes, file->size_bytes - file->at_bytes), 0);
    memcpy(out, file->data + file->at_bytes, (size_t)size_bytes);
    file->at_bytes += size_bytes;
    return size_bytes;
}

static int check_length(sf_count_t frames, int rate_hz, struct fault *fault)
{
    if (rate_hz < RATE_MIN_HZ || rate_hz > SOUND_RATE_MAX_HZ)
        return fault_set(fault, FAULT_INVALID, "its rate is %d Hz, and not %d to %d", rate_hz,
                         RATE_MIN_HZ, SOUND_RATE_MAX_HZ);
    if (frames > (sf_count_t)SOUND_MAX_S * rate_hz)
        return fault_set(fault, FAULT_INVALID, "it is longer than the limit of %d s", SOUND_MAX_S);
    if (frames < rate_hz / LEAST_PART_OF_A_SECOND)
        return fault_set(fault, FAULT_INVALID, "it is shorter than 0.1 s");
    return 0;
}

/* *file must not move until sf_close. */
static int open_sound(struct sound_file *file, const char *data, size_t size_bytes,
                      struct fault *fault)
{
    *file = (struct sound_file){.data = data, .size_bytes = (sf_count_t)size_bytes};
    SF_VIRTUAL_IO calls = {on_length, on_seek, on_read, NULL, on_tell};
    file->handle = audio.sf_open_virtual(&calls, SFM_READ, &file->info, file);
    if (!file->handle)
        return fault_set(fault, FAULT_INVALID, "it is damaged (%.80s)", audio.sf_strerror(NULL));
    if (check_length(file->info.frames, file->info.samplerate, fault) == 0)
        return 0;
    audio.sf_close(file->handle);
    return -1;
}

static uint32_t samples_at(const SF_INFO *info, int rate_hz)
{
    return (uint32_t)(info->frames * rate_hz / info->samplerate);
}

int sound_measure(const char *data, size_t size_bytes, int rate_hz, uint32_t *out_samples,
                  struct fault *fault)
{
    struct sound_file file;
    if (open_sound(&file, data, size_bytes, fault) < 0)
        return -1;
    audio.sf_close(file.handle);
    *out_samples = samples_at(&file.info, rate_hz);
    return 0;
}

/* Into zeroed samples. Returns how many frames there really were. */
static sf_count_t mix_down(const struct sound_file *file, float *out)
{
    float block[BLOCK_VALUES];
    int channels = file->info.channels;
    sf_count_t done = 0;
    for (sf_count_t got = 1; got > 0; done += got) {
        got = audio.sf_readf_float(file->handle, block,
                                   MIN(BLOCK_VALUES / channels, file->info.frames - done));
        for (sf_count_t i = 0; i < got * channels; i++)
            out[done + i / channels] += fmaxf(fminf(block[i], 1), -1) / (float)channels;
    }
    return done;
}

/* Takes `samples` over. */
static float *resample(float *samples, const SF_INFO *info, int rate_hz, struct fault *fault)
{
    if (info->samplerate == rate_hz)
        return samples;
    uint32_t count = samples_at(info, rate_hz);
    float *out = calloc(count, sizeof *out);
    SRC_DATA work = {.data_in = samples,
                     .data_out = out,
                     .input_frames = info->frames,
                     .output_frames = count,
                     .src_ratio = (double)rate_hz / info->samplerate};
    if (!out || audio.src_simple(&work, SRC_SINC_FASTEST, 1) != 0) {
        free(out);
        out = NULL;
        fault_no_memory(fault);
    }
    free(samples);
    return out;
}

float *sound_decode(const char *data, size_t size_bytes, int rate_hz, uint32_t *out_samples,
                    struct fault *fault)
{
    struct sound_file file;
    if (open_sound(&file, data, size_bytes, fault) < 0)
        return NULL;
    float *samples = calloc((size_t)file.info.frames, sizeof *samples);
    if (samples)
        file.info.frames = mix_down(&file, samples);
    audio.sf_close(file.handle);
    if (samples ? check_length(file.info.frames, file.info.samplerate, fault)
                : fault_no_memory(fault)) {
        free(samples);
        return NULL;
    }
    *out_samples = samples_at(&file.info, rate_hz);
    return resample(samples, &file.info, rate_hz, fault);
}
