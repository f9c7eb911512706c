/* libmtmd's dry run sizes a warm-up picture, which is often far smaller than the largest that it
 * accepts, and counts no pixels. */
#include <gguf.h>

#include "engine/worker/media/limits.h"
#include "engine/worker/media/picture.h"
#include "engine/worker/media/projector.h"
#include "engine/worker/media/sound.h"

/* The image library's tables, libmtmd's graph, the pictures that are known to decode, and the copy
 * of one file. */
#define BASE_BYTES (64 * MIB)

enum {
    /* Of a resized picture: as bytes, twice as floats, and again as the encoder's input. */
    RESIZED_BYTES_PER_PIXEL = 3 + 3 * 12,
    TILED_PIXELS_MAX = 5 << 20, /* SmolVLM's 17 tiles are 4.25 Mi */
    LARGEST_PATCH_SIDE = 16,    /* for a file that does not say */
    LARGEST_MERGE = 3,
    SOUND_CHUNK_TOKENS = 1500, /* Whisper's encoder gives this many for 30 s */
    ROW_COPIES = 3,            /* the projector's output, a batch, and libllama's micro-batch */
    SCRATCH_SHARE_OF_COMPUTE = 3,
};

/* Squares just under the warm-up sizes in use, largest first. */
static const int32_t PROBE_TOKENS[] = {31 * 31, 15 * 15, 7 * 7, 3 * 3};

static int size_compute(const struct projector_limits *limits, struct mtmd_context_params params,
                        struct need *out, struct fault *fault)
{
    struct projector_usage usage;
    if (projector_dry_run(limits->path, params, &usage, fault) < 0)
        return -1;
    *out = (struct need){usage.buffers.device_bytes - limits->weights.buffers.device_bytes,
                         usage.buffers.host_bytes - limits->weights.buffers.host_bytes};
    return 0;
}

static struct mtmd_context_params limited_to(struct mtmd_context_params params, int32_t tokens)
{
    params.image_min_tokens = 1;
    params.image_max_tokens = tokens;
    return params;
}

struct projector_trial {
    double tokens;
    struct need compute;
};

/* Along a x n + b x n^2 through both probes. Without flash attention, the square part may still
 * hide behind another there, so all of it counts as square. */
static int64_t extrapolate(double small_bytes, double large_bytes,
                           const struct projector_trial probes[2], double tokens, bool all_square)
{
    double per_token_bytes = large_bytes / probes[0].tokens;
    double bend =
        (per_token_bytes - small_bytes / probes[1].tokens) / (probes[0].tokens - probes[1].tokens);
    bend = all_square ? per_token_bytes / probes[0].tokens : MAX(bend, 0);
    return (int64_t)(tokens * (per_token_bytes + bend * (tokens - probes[0].tokens)));
}

/* A limit that makes the dry run smaller is below the warm-up size, so it was sized exactly. If
 * none does, the encoder always takes the same size. */
static int size_largest(const struct projector_limits *limits, struct need *out,
                        struct fault *fault)
{
    if (size_compute(limits, limits->params, out, fault) < 0)
        return -1;
    struct projector_trial probes[2];
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(PROBE_TOKENS) && count < COUNT_OF(probes); i++) {
        if (PROBE_TOKENS[i] >= limits->weights.most_tokens)
            continue;
        struct projector_trial *probe = &probes[count];
        probe->tokens = PROBE_TOKENS[i];
        if (size_compute(limits, limited_to(limits->params, PROBE_TOKENS[i]), &probe->compute,
                         fault) < 0)
            return -1;
        count += need_total_bytes(probe->compute) < need_total_bytes(*out);
    }
    if (!count)
        return 0;
    struct mtmd_context_params plain = limited_to(limits->params, (int32_t)probes[0].tokens);
    plain.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    struct need unfused;
    if (size_compute(limits, plain, &unfused, fault) < 0)
        return -1;
    bool all_square =
        count == 1 || need_total_bytes(unfused) == need_total_bytes(probes[0].compute);
    if (count == 1)
        probes[1] = (struct projector_trial){.tokens = 1};
    struct need large = probes[0].compute, small = probes[1].compute;
    int64_t device_bytes = extrapolate((double)small.device_bytes, (double)large.device_bytes,
                                       probes, limits->chunk_tokens, all_square);
    /* Beside a GPU, the host holds only the inputs. */
    int64_t host_bytes = extrapolate((double)small.host_bytes, (double)large.host_bytes, probes,
                                     limits->chunk_tokens, all_square && !limits->params.use_gpu);
    *out = (struct need){MAX(out->device_bytes, device_bytes), MAX(out->host_bytes, host_bytes)};
    return 0;
}

static int64_t header_number(const struct gguf_context *header, const char *key, int64_t unset)
{
    int64_t index = header ? gguf_find_key(header, key) : -1;
    if (index < 0 || gguf_get_kv_type(header, index) != GGUF_TYPE_UINT32)
        return unset;
    return MIN(gguf_get_val_u32(header, index), UINT8_MAX);
}

static int64_t resized_pixels(const struct projector_limits *limits)
{
    if (limits->weights.most_tokens <= 0)
        return TILED_PIXELS_MAX;
    struct gguf_context *header =
        gguf_init_from_file(limits->path, (struct gguf_init_params){.no_alloc = true});
    int64_t merge = header_number(header, "clip.vision.projector.scale_factor", LARGEST_MERGE);
    int64_t side = header_number(header, "clip.vision.patch_size", LARGEST_PATCH_SIDE) *
                   header_number(header, "clip.vision.spatial_merge_size", merge);
    if (header)
        gguf_free(header);
    return side * side * limits->chunk_tokens;
}

int projector_plan(const struct load *load, const struct llama_model *model,
                   const struct llama_context_params *params, struct projector_sizes *sizes,
                   struct engine_plan_step *step, struct fault *fault)
{
    struct projector_limits limits;
    if (projector_limits_find(load, (int32_t)params->n_ubatch, &limits, fault) < 0)
        return -1;
    if (!sizes->known || sizes->most_tokens != limits.chunk_tokens) {
        if (size_largest(&limits, &sizes->compute, fault) < 0)
            return -1;
        sizes->most_tokens = limits.chunk_tokens;
        sizes->known = true;
    }
    int64_t row_bytes = (int64_t)sizeof(float) * llama_model_n_embd_inp(model);
    struct need overhead = {sizes->compute.device_bytes / SCRATCH_SHARE_OF_COMPUTE,
                            sizes->compute.host_bytes / SCRATCH_SHARE_OF_COMPUTE};
    struct mtmd_caps takes = mtmd_get_cap_from_file(limits.path);
    int64_t rows = MAX(limits.chunk_tokens, takes.inp_audio ? SOUND_CHUNK_TOKENS : 0);
    overhead.host_bytes += BASE_BYTES + PROJECTOR_QUEUED_BYTES + row_bytes * rows * ROW_COPIES;
    if (takes.inp_vision)
        overhead.host_bytes += (int64_t)load->options->max_image_pixels * PICTURE_BYTES_PER_PIXEL +
                               resized_pixels(&limits) * RESIZED_BYTES_PER_PIXEL;
    if (takes.inp_audio)
        overhead.host_bytes += SOUND_PLANNED_BYTES;
    step->weights = need_add(step->weights, limits.weights.buffers);
    step->compute = need_add(step->compute, sizes->compute);
    step->overhead = need_add(step->overhead, overhead);
    step->total =
        need_add(need_add(step->total, overhead), need_add(limits.weights.buffers, sizes->compute));
    return 0;
}
