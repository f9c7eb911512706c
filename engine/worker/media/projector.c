#include "engine/worker/media/projector.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "engine/worker/llama/guard.h"
#include "engine/worker/llama/log.h"
#include "engine/worker/media/decoder.h"
#include "engine/worker/media/limits.h"

enum {
    /* The encoder stops this often to show progress and look for a cancel: every few layers. */
    NODES_PER_STOP = 128
};

struct projector {
    struct projector_limits limits;
    const struct llama_model *model;
    int32_t ubatch_tokens;
    void (*note_work)(void);
    mtmd_context *context;
    struct decoder *decoder;

    /* The engine thread's. */
    struct media_span held;    /* the last that was asked for */
    mtmd_input_chunks *chunks; /* of its picture, or NULL */
    const float *rows;         /* its own, or NULL */
    const struct encoding *encoding;
    int32_t nodes, status;
    bool cut_short;
};

static bool on_node(struct ggml_tensor *node, bool asks_whether_to_stop, void *data)
{
    (void)node;
    struct projector *projector = data;
    if (asks_whether_to_stop)
        return ++projector->nodes % NODES_PER_STOP == 0;
    projector->note_work();
    projector->cut_short |= projector->encoding->cancelled(projector->encoding->data);
    return !projector->cut_short;
}

static void open_context(void *data)
{
    struct projector *projector = data;
    struct mtmd_context_params params = projector->limits.params;
    params.cb_eval = on_node;
    params.cb_eval_user_data = projector;
    projector->context = mtmd_init_from_file(projector->limits.path, projector->model, params);
}

static int start(struct projector *projector, const struct load *load, struct fault *fault)
{
    if (projector_limits_find(load, projector->ubatch_tokens, &projector->limits, fault) < 0)
        return -1;
    runtime_log_take();
    bool threw = guard_run(open_context, projector, fault) < 0;
    if (runtime_log_take().no_room || (threw && fault->kind == FAULT_NO_ROOM))
        return fault_set(fault, FAULT_NO_ROOM, "no memory for the projector");
    if (!projector->context)
        return fault_set(fault, FAULT_BAD_FILE, "%s is damaged, or belongs to another model",
                         projector->limits.path);
    projector->decoder = decoder_create(projector->context, load->options->max_image_pixels, fault);
    return projector->decoder ? 0 : -1;
}

struct projector *projector_open(const struct load *load, const struct llama_context *context,
                                 void (*note_work)(void), struct fault *fault)
{
    struct projector *projector = malloc(sizeof *projector);
    if (!projector) {
        fault_set(fault, FAULT_NO_ROOM, "no memory for the projector");
        return NULL;
    }
    *projector = (struct projector){.model = llama_get_model(context),
                                    .ubatch_tokens = (int32_t)llama_n_ubatch(context),
                                    .note_work = note_work};
    if (start(projector, load, fault) == 0)
        return projector;
    projector_free(projector);
    return NULL;
}

void projector_free(struct projector *projector)
{
    if (!projector)
        return;
    mtmd_input_chunks_free(projector->chunks);
    decoder_free(projector->decoder);
    mtmd_free(projector->context);
    free(projector);
}

static bool is_text(const mtmd_input_chunk *chunk)
{
    return mtmd_input_chunk_get_type(chunk) == MTMD_INPUT_CHUNK_TYPE_TEXT;
}

/* The `columns` of a chunk's span, or -1 if libmtmd lays its cells out in a way that spans lack. */
static int32_t columns_of(const struct projector *projector, const mtmd_input_chunk *chunk)
{
    enum {
        START = 1 /* not 0, to tell positions that count from the start from those that do not */
    };
    const mtmd_image_tokens *cells = mtmd_input_chunk_get_tokens_image(chunk);
    uint32_t count = (uint32_t)mtmd_input_chunk_get_n_tokens(chunk);
    uint32_t positions = (uint32_t)mtmd_input_chunk_get_n_pos(chunk);
    if (!cells || !mtmd_decode_use_mrope(projector->context))
        return positions == count ? 0 : -1;
    uint32_t columns = mtmd_image_tokens_get_decoder_pos(cells, START, count - 1).x + 1 - START;
    if (!columns || positions != MAX(columns, howmany(count, columns)))
        return -1;
    for (uint32_t i = 0; i < count; i++) {
        struct mtmd_decoder_pos at = mtmd_image_tokens_get_decoder_pos(cells, START, i);
        if (at.t != START || at.x != START + i % columns || at.y != START + i / columns || at.z)
            return -1;
    }
    return (int32_t)columns;
}

/* The cells of all chunks, or -1. */
static int64_t check_chunks(const struct projector *projector, const mtmd_input_chunks *chunks,
                            struct fault *fault)
{
    int64_t cells = 0;
    for (size_t i = 0; i < mtmd_input_chunks_size(chunks); i++) {
        const mtmd_input_chunk *chunk = mtmd_input_chunks_get(chunks, i);
        int64_t count = (int64_t)mtmd_input_chunk_get_n_tokens(chunk);
        cells += count;
        if (is_text(chunk))
            continue;
        if (mtmd_input_chunk_get_tokens_image(chunk) && count > projector->limits.chunk_tokens)
            return fault_set(
                fault, FAULT_INVALID,
                "it is so long and thin that it takes %lld tokens, and the limit is %d",
                (long long)count, projector->limits.chunk_tokens);
        if (count > projector->ubatch_tokens &&
            mtmd_decode_use_non_causal(projector->context, chunk))
            return fault_set(fault, FAULT_INVALID,
                             "it takes %lld tokens at once on this model, and `ubatch_size` is %d",
                             (long long)count, projector->ubatch_tokens);
        if (!count || columns_of(projector, chunk) < 0)
            return fault_set(fault, FAULT_INVALID,
                             "it has a layout of positions on this model that roomd lacks");
    }
    return cells;
}

static void put_chunks(const struct projector *projector, const mtmd_input_chunks *chunks,
                       const struct engine_media *media, struct token_sink *sink,
                       struct media_spans *out)
{
    for (size_t i = 0; i < mtmd_input_chunks_size(chunks); i++) {
        const mtmd_input_chunk *chunk = mtmd_input_chunks_get(chunks, i);
        size_t count = mtmd_input_chunk_get_n_tokens(chunk);
        if (is_text(chunk)) {
            const llama_token *tokens = mtmd_input_chunk_get_tokens_text(chunk, &count);
            for (size_t at = 0; at < count; at++)
                tokenizer_put(sink, tokens[at]);
            continue;
        }
        struct media_span span = {.chunk = (int32_t)i,
                                  .first = (int32_t)sink->count,
                                  .count = (int32_t)count,
                                  .columns = columns_of(projector, chunk)};
        memcpy(span.hash, media->hash, sizeof span.hash);
        struct media_source source = {media, mtmd_decode_use_non_causal(projector->context, chunk)};
        buf_add(&out->spans, &span, sizeof span);
        buf_add(&out->sources, &source, sizeof source);
        tokenizer_put_rows(sink, span.count);
    }
}

int projector_add(struct projector *projector, const struct engine_media *media,
                  struct token_sink *sink, struct media_spans *out, struct fault *fault)
{
    for (;;) {
        bool exact = false;
        mtmd_input_chunks *chunks = decoder_outline(projector->decoder, media, &exact, fault);
        int64_t cells = chunks ? check_chunks(projector, chunks, fault) : -1;
        bool kept = cells >= 0 && sink->count + cells <= sink->keep_max;
        if (kept && exact)
            put_chunks(projector, chunks, media, sink, out);
        mtmd_input_chunks_free(chunks);
        if (cells < 0)
            return -1;
        if (!kept)
            sink->count += cells;
        if (!kept || exact)
            return 0;
        if (decoder_check(projector->decoder, media, fault) < 0)
            return -1;
    }
}

static bool is_same_file(const struct media_span *a, const struct media_span *b)
{
    return memcmp(a->hash, b->hash, sizeof a->hash) == 0;
}

const float *projector_rows(const struct projector *projector, const struct media_span *span)
{
    bool held = is_same_file(&projector->held, span) && projector->held.chunk == span->chunk;
    return held ? projector->rows : NULL;
}

bool projector_has_chunks(const struct projector *projector, const struct media_span *span)
{
    return projector->chunks && is_same_file(&projector->held, span);
}

static void encode_held(void *data)
{
    struct projector *projector = data;
    projector->status =
        mtmd_encode_chunk(projector->context,
                          mtmd_input_chunks_get(projector->chunks, (size_t)projector->held.chunk));
}

static int encode(struct projector *projector, struct fault *fault)
{
    const mtmd_input_chunk *chunk =
        mtmd_input_chunks_get(projector->chunks, (size_t)projector->held.chunk);
    if (!chunk || is_text(chunk) ||
        mtmd_input_chunk_get_n_tokens(chunk) != (size_t)projector->held.count)
        return fault_set(fault, FAULT_ENGINE, "libmtmd cut a file otherwise than it counted");
    projector->nodes = 0;
    projector->cut_short = false;
    runtime_log_take();
    if (guard_run(encode_held, projector, fault) < 0)
        return -1;
    if (projector->cut_short)
        return fault_set(fault, FAULT_CANCELLED, "the caller left");
    if (projector->status)
        return fault_set(fault, runtime_log_take().no_room ? FAULT_NO_ROOM : FAULT_ENGINE,
                         "the projector could not encode '%s'", projector->encoding->media->param);
    projector->rows = mtmd_get_output_embd(projector->context);
    return 0;
}

static bool has_more_to_encode(const struct projector *projector)
{
    for (size_t i = mtmd_input_chunks_size(projector->chunks); --i > (size_t)projector->held.chunk;)
        if (!is_text(mtmd_input_chunks_get(projector->chunks, i)))
            return true;
    return false;
}

static void drop_chunks(struct projector *projector)
{
    mtmd_input_chunks_free(projector->chunks);
    projector->chunks = NULL;
    malloc_trim(0);
}

int projector_encode(struct projector *projector, const struct encoding *encoding,
                     struct fault *fault)
{
    if (projector->chunks && !projector_has_chunks(projector, encoding->span))
        drop_chunks(projector);
    projector->rows = NULL;
    projector->held = *encoding->span;
    projector->encoding = encoding;
    if (!projector->chunks)
        projector->chunks = decoder_cut(projector->decoder, encoding->media, fault);
    if (!projector->chunks)
        return -1;
    int result = encode(projector, fault);
    if (result < 0 || !has_more_to_encode(projector))
        drop_chunks(projector);
    return result;
}
