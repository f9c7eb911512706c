#include "engine/worker/jobs/prompt_media.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* What a file counts for without its projector: about a screenshot, on most models. */
    ESTIMATED_TOKENS = 1600
};

static int add_note(const struct vocab *vocab, const struct engine_media *file,
                    struct token_sink *sink, struct fault *fault)
{
    char note[sizeof fault->message + 32];
    (void)snprintf(note, sizeof note, "\n" MEDIA_NOTE_FORMAT "\n", media_noun(file->kind),
                   fault->message);
    struct text_span all = {0, (uint32_t)strlen(note)};
    struct engine_prompt text = {
        .text = note, .text_bytes = all.end_bytes, .literals = &all, .literal_count = 1};
    *fault = (struct fault){0};
    return tokenizer_add_text(vocab, &text, sink, fault);
}

int prompt_media_add(struct prompt_media *media, const struct media_rules *rules,
                     const struct vocab *vocab, const struct engine_media *file,
                     struct token_sink *sink, struct fault *fault)
{
    if (!rules->projector && !sink->tokens) {
        sink->count += ESTIMATED_TOKENS;
        return 0;
    }
    if (rules->projector && projector_add(rules->projector, file, sink, &media->added, fault) == 0)
        return 0;
    if (!rules->projector && !file->settled)
        return fault_set(fault, FAULT_BAD_FILE, "'%s' cannot be read: %s", file->param,
                         rules->lack.kind ? rules->lack.message : "the model has no projector");
    if (!rules->projector)
        fault_set(fault, FAULT_INVALID, "this model reads only text");
    if (fault->kind != FAULT_INVALID)
        return -1;
    if (file->settled)
        return add_note(vocab, file, sink, fault);
    return fault_invalid(fault, file->param, "'%s' cannot be read: %s", file->param,
                         fault->message);
}

int prompt_media_attach(struct prompt_media *media, struct token_run *run, struct fault *fault)
{
    if (media->added.spans.failed || media->added.sources.failed)
        return fault_no_memory(fault);
    size_t count = media->added.spans.size_bytes / sizeof *run->spans;
    if (!count)
        return 0;
    if (count > TOKEN_RUN_SPANS_MAX)
        return fault_set(fault, FAULT_TOO_LARGE,
                         "the prompt passes the limit of %d pieces of pictures or sound",
                         TOKEN_RUN_SPANS_MAX);
    run->rows = media->rows = (const float **)calloc(count, sizeof *media->rows);
    run->spans = (struct media_span *)(void *)media->added.spans.data;
    run->span_count = (int32_t)count;
    return media->rows ? 0 : fault_no_memory(fault);
}

const struct media_source *prompt_media_source(const struct prompt_media *media, int32_t span)
{
    return (const struct media_source *)(const void *)media->added.sources.data + span;
}

void prompt_media_free(struct prompt_media *media)
{
    buf_free(&media->added.spans);
    buf_free(&media->added.sources);
    free((void *)media->rows);
    wire_reader_free(&media->frame);
}
