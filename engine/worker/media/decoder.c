#include "engine/worker/media/decoder.h"

#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "engine/worker/llama/guard.h"
#include "engine/worker/media/picture.h"
#include "engine/worker/media/sound.h"

enum {
    KNOWN_FILES = 2 * ENGINE_MEDIA_MAX,
    /* libmtmd's dry run sizes this much, and some models take a sound of any length as one chunk.
     */
    CHUNK_MAX_S = 30,
};

struct known_file {
    uint8_t hash[MEDIA_HASH_BYTES];
    struct picture_size size; /* of a sound, the width is its samples */
};

struct decoder {
    const mtmd_context *context;
    int64_t most_pixels;
    int rate_hz;

    pthread_mutex_t known_lock;
    struct known_file known[KNOWN_FILES]; /* a ring */
    size_t known_count;

    pthread_mutex_t work_lock; /* the plan has room for one file's content */
    struct known_file latest;
    void *content; /* of `latest`, or NULL */
};

struct decoder *decoder_create(const mtmd_context *context, int64_t most_pixels,
                               struct fault *fault)
{
    if ((mtmd_support_vision(context) && picture_start(fault) < 0) ||
        (mtmd_support_audio(context) && sound_start(fault) < 0))
        return NULL;
    struct decoder *decoder = calloc(1, sizeof *decoder);
    if (!decoder) {
        fault_set(fault, FAULT_NO_ROOM, "no memory for the projector");
        return NULL;
    }
    decoder->rate_hz = mtmd_get_audio_sample_rate(context);
    decoder->context = context;
    decoder->most_pixels = most_pixels;
    pthread_mutex_init(&decoder->known_lock, NULL);
    pthread_mutex_init(&decoder->work_lock, NULL);
    return decoder;
}

void decoder_free(struct decoder *decoder)
{
    if (decoder)
        free(decoder->content);
    free(decoder);
}

static bool recall(struct decoder *decoder, const struct engine_media *media,
                   struct picture_size *out)
{
    pthread_mutex_lock(&decoder->known_lock);
    size_t left = MIN(decoder->known_count, KNOWN_FILES);
    while (left && memcmp(decoder->known[left - 1].hash, media->hash, MEDIA_HASH_BYTES) != 0)
        left--;
    if (left)
        *out = decoder->known[left - 1].size;
    pthread_mutex_unlock(&decoder->known_lock);
    return left > 0;
}

struct cutting {
    const mtmd_context *context;
    struct picture_size size;
    enum media_kind kind;
    void *content; /* NULL for an outline; freed once libmtmd has its copy */
    mtmd_bitmap *bitmap;
    mtmd_input_chunks *chunks;
    int32_t status;
};

static void run_cutting(void *data)
{
    struct cutting *cutting = data;
    cutting->bitmap =
        cutting->kind == MEDIA_AUDIO
            ? mtmd_bitmap_init_from_audio(cutting->size.width, cutting->content)
            : mtmd_bitmap_init(cutting->size.width, cutting->size.height, cutting->content);
    free(cutting->content);
    cutting->content = NULL;
    cutting->chunks = mtmd_input_chunks_init();
    const struct mtmd_input_part part = {.bitmap = cutting->bitmap}, *parts = &part;
    cutting->status = mtmd_tokenize_from_parts(cutting->context, cutting->chunks, &parts, 1, false);
}

static mtmd_input_chunks *cut(struct cutting cutting, struct fault *fault)
{
    int thrown = guard_run(run_cutting, &cutting, fault);
    free(cutting.content);
    mtmd_bitmap_free(cutting.bitmap);
    if (!thrown && !cutting.status)
        return cutting.chunks;
    mtmd_input_chunks_free(cutting.chunks);
    if (thrown && fault->kind == FAULT_NO_ROOM)
        fault_no_memory(fault);
    else
        fault_set(fault, FAULT_INVALID, "it has a size that the model cannot take");
    return NULL;
}

static int measure(const struct decoder *decoder, const struct engine_media *media,
                   struct picture_size *out, struct fault *fault)
{
    if (!(media->kind == MEDIA_IMAGE ? mtmd_support_vision : mtmd_support_audio)(decoder->context))
        return fault_set(fault, FAULT_INVALID, "it is of a kind that this model cannot read");
    if (media->kind == MEDIA_IMAGE)
        return picture_measure(media->data, media->size_bytes, decoder->most_pixels, out, fault);
    return sound_measure(media->data, media->size_bytes, decoder->rate_hz, &out->width, fault);
}

static bool has_short_chunks(const mtmd_input_chunks *chunks, int64_t samples, int rate_hz)
{
    for (size_t i = 0; i < mtmd_input_chunks_size(chunks); i++)
        if (mtmd_input_chunk_get_type(mtmd_input_chunks_get(chunks, i)) ==
            MTMD_INPUT_CHUNK_TYPE_AUDIO)
            samples -= (int64_t)CHUNK_MAX_S * rate_hz;
    return samples <= 0;
}

mtmd_input_chunks *decoder_outline(struct decoder *decoder, const struct engine_media *media,
                                   bool *out_exact, struct fault *fault)
{
    struct cutting cutting = {.context = decoder->context, .kind = media->kind};
    *out_exact = recall(decoder, media, &cutting.size);
    /* For a sound's outline, libmtmd computes the spectrogram of a silence. */
    if (*out_exact && media->kind == MEDIA_IMAGE)
        return cut(cutting, fault);
    pthread_mutex_lock(&decoder->work_lock);
    bool measured = *out_exact || measure(decoder, media, &cutting.size, fault) == 0;
    mtmd_input_chunks *chunks = measured ? cut(cutting, fault) : NULL;
    pthread_mutex_unlock(&decoder->work_lock);
    if (!chunks || media->kind == MEDIA_IMAGE ||
        has_short_chunks(chunks, cutting.size.width, decoder->rate_hz))
        return chunks;
    mtmd_input_chunks_free(chunks);
    fault_set(fault, FAULT_INVALID, "it is longer than this model's limit of %d s", CHUNK_MAX_S);
    return NULL;
}

static int make_latest(struct decoder *decoder, const struct engine_media *media,
                       struct fault *fault)
{
    if (decoder->content && !memcmp(decoder->latest.hash, media->hash, MEDIA_HASH_BYTES))
        return 0;
    free(decoder->content);
    memcpy(decoder->latest.hash, media->hash, MEDIA_HASH_BYTES);
    struct picture_size *size = &decoder->latest.size;
    if (media->kind == MEDIA_IMAGE)
        decoder->content = picture_decode(media->data, media->size_bytes, size, fault);
    else
        decoder->content =
            sound_decode(media->data, media->size_bytes, decoder->rate_hz, &size->width, fault);
    /* Each thread's heap would keep a peak of its own. */
    malloc_trim(0);
    return decoder->content ? 0 : -1;
}

int decoder_check(struct decoder *decoder, const struct engine_media *media, struct fault *fault)
{
    pthread_mutex_lock(&decoder->work_lock);
    int result = make_latest(decoder, media, fault);
    if (result == 0) {
        pthread_mutex_lock(&decoder->known_lock);
        decoder->known[decoder->known_count++ % KNOWN_FILES] = decoder->latest;
        pthread_mutex_unlock(&decoder->known_lock);
    }
    pthread_mutex_unlock(&decoder->work_lock);
    return result;
}

mtmd_input_chunks *decoder_cut(struct decoder *decoder, const struct engine_media *media,
                               struct fault *fault)
{
    mtmd_input_chunks *chunks = NULL;
    pthread_mutex_lock(&decoder->work_lock);
    if (make_latest(decoder, media, fault) == 0) {
        chunks = cut((struct cutting){.context = decoder->context,
                                      .kind = media->kind,
                                      .size = decoder->latest.size,
                                      .content = decoder->content},
                     fault);
        decoder->content = NULL;
    }
    pthread_mutex_unlock(&decoder->work_lock);
    return chunks;
}
