#include "engine/protocol/frame.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "engine/protocol/codec.h"

static void lay_media(struct codec *codec, void *message)
{
    struct engine_media *media = message;
    CODEC_PLAIN(codec, media->mark);
    CODEC_ENUM(codec, media->kind, MEDIA_KIND_COUNT);
    codec_bytes(codec, &media->data, &media->size_bytes);
    CODEC_PLAIN(codec, media->hash);
    codec_text(codec, &media->param);
    codec_bool(codec, &media->settled);
}

static void lay_source_file(struct codec *codec, void *message)
{
    struct engine_source_file *file = message;
    codec_text(codec, &file->name);
    codec_text(codec, &file->text);
}

static void lay_token_places(struct codec *codec, struct engine_prompt *prompt)
{
    size_t wanted = prompt->text ? prompt->token_count : 0, count = wanted;
    CODEC_LIST(codec, prompt->token_places, count, SIZE_MAX, NULL);
    codec_require(codec, count == wanted);
    for (size_t i = 0; prompt->token_places && i < count; i++)
        codec_require(codec, prompt->token_places[i] <= prompt->text_bytes &&
                                 (!i || prompt->token_places[i] >= prompt->token_places[i - 1]));
}

static void lay_prompt(struct codec *codec, void *message)
{
    struct engine_prompt *prompt = message;
    codec_bytes(codec, &prompt->text, &prompt->text_bytes);
    CODEC_LIST(codec, prompt->literals, prompt->literal_count, SIZE_MAX, NULL);
    CODEC_LIST(codec, prompt->tokens, prompt->token_count, SIZE_MAX, NULL);
    lay_token_places(codec, prompt);
    CODEC_ENUM(codec, prompt->frame, ENGINE_FRAME_COUNT);
    codec_bool(codec, &prompt->plain);
    codec_optional_text(codec, &prompt->suffix);
    codec_require(codec, prompt->text || !prompt->suffix);
    codec_bool(codec, &prompt->in_project);
    CODEC_LIST(codec, prompt->files, prompt->file_count, ENGINE_SOURCE_FILES_MAX, lay_source_file);
    codec_bool(codec, &prompt->may_be_cut);

    uint32_t reached_bytes = 0;
    for (size_t i = 0; i < prompt->literal_count; i++) {
        struct text_span span = prompt->literals[i];
        codec_require(codec, span.start_bytes >= reached_bytes &&
                                 span.end_bytes >= span.start_bytes &&
                                 span.end_bytes <= prompt->text_bytes);
        reached_bytes = span.end_bytes;
    }
    CODEC_LIST(codec, prompt->media, prompt->media_count, ENGINE_MEDIA_MAX, lay_media);
    reached_bytes = 0;
    for (size_t i = 0; i < prompt->media_count; i++) {
        struct text_span mark = prompt->media[i].mark;
        codec_require(codec, mark.start_bytes >= reached_bytes &&
                                 mark.end_bytes > mark.start_bytes &&
                                 mark.end_bytes <= prompt->text_bytes);
        reached_bytes = mark.end_bytes;
    }
}

static void lay_stop(struct codec *codec, void *message)
{
    const char **stop = (const char **)message;
    codec_text(codec, stop);
    codec_require(codec, *stop && strlen(*stop) <= ENGINE_STOP_MAX_BYTES);
}

static void lay_breaker(struct codec *codec, void *message)
{
    const char **breaker = (const char **)message;
    codec_text(codec, breaker);
    codec_require(codec, *breaker && strlen(*breaker) <= ENGINE_BREAKER_MAX_BYTES);
}

static void lay_text_bias(struct codec *codec, void *message)
{
    struct engine_text_bias *entry = message;
    codec_text(codec, &entry->text);
    codec_require(codec, entry->text && strlen(entry->text) <= ENGINE_TEXT_BIAS_MAX_BYTES);
    CODEC_PLAIN(codec, entry->bias);
}

static void lay_marker(struct codec *codec, const char **marker)
{
    codec_optional_text(codec, marker);
    codec_require(codec, !*marker || strlen(*marker) <= ENGINE_STOP_MAX_BYTES);
}

static void lay_reasoning(struct codec *codec, struct engine_reasoning *reasoning)
{
    lay_marker(codec, &reasoning->open);
    lay_marker(codec, &reasoning->close);
    lay_marker(codec, &reasoning->next_message);
    lay_marker(codec, &reasoning->answer_open);
    codec_bool(codec, &reasoning->begun);
    codec_int(codec, &reasoning->budget_tokens, -1, INT32_MAX);
}

static void lay_job(struct codec *codec, void *message)
{
    struct engine_job *job = message;
    CODEC_ENUM(codec, job->task, ENGINE_TASK_COUNT);
    CODEC_LIST(codec, job->prompts, job->prompt_count, ENGINE_PROMPTS_MAX, lay_prompt);
    codec_bool(codec, &job->lists_tokens);
    codec_bool(codec, &job->truncation.wanted);
    codec_int(codec, &job->truncation.input_tokens, 0, INT32_MAX);
    codec_int(codec, &job->truncation.document_tokens, 0, INT32_MAX);
    CODEC_ENUM(codec, job->last_speaker, ENGINE_SPEAKER_COUNT);
    codec_int(codec, &job->task_end_bytes, 0, INT32_MAX);
    codec_int(codec, &job->choices, 0, ENGINE_CHOICES_MAX);
    codec_int(codec, &job->max_tokens, -1, INT32_MAX);
    CODEC_PLAIN(codec, job->sampling);
    codec_bool(codec, &job->has_breakers);
    CODEC_LIST(codec, job->breakers, job->breaker_count, ENGINE_BREAKERS_MAX, lay_breaker);
    codec_bool(codec, &job->has_seed);
    CODEC_PLAIN(codec, job->seed);
    codec_bool(codec, &job->ignore_eos);
    codec_bool(codec, &job->show_control);
    codec_bool(codec, &job->echo);
    codec_int(codec, &job->top_logprobs, -1, ENGINE_TOP_LOGPROBS_MAX);
    codec_bool(codec, &job->scores_draw);
    CODEC_LIST(codec, job->stops, job->stop_count, ENGINE_STOPS_MAX, lay_stop);
    codec_int(codec, &job->least_indent, 0, INT32_MAX);
    codec_int(codec, &job->line_limit_ms, 0, INT32_MAX);
    CODEC_LIST(codec, job->biases, job->bias_count, SIZE_MAX, NULL);
    CODEC_LIST(codec, job->text_biases, job->text_bias_count, ENGINE_TEXT_BIASES_MAX,
               lay_text_bias);
    codec_optional_text(codec, &job->grammar);
    codec_optional_text(codec, &job->grammar_after);
    lay_reasoning(codec, &job->reasoning);
}

static void lay_candidate(struct codec *codec, void *message)
{
    struct engine_candidate *candidate = message;
    codec_bytes(codec, &candidate->piece, &candidate->piece_bytes);
    CODEC_PLAIN(codec, candidate->logprob);
    CODEC_PLAIN(codec, candidate->token);
    if (!codec->out && !candidate->piece)
        candidate->piece = "";
}

static void lay_logprob(struct codec *codec, void *message)
{
    struct engine_logprob *logprob = message;
    lay_candidate(codec, &logprob->chosen);
    CODEC_LIST(codec, logprob->top, logprob->top_count, ENGINE_TOP_LOGPROBS_MAX, lay_candidate);
}

static void lay_event(struct codec *codec, void *message)
{
    struct engine_event *event = message;
    CODEC_ENUM(codec, event->kind, ENGINE_EVENT_KIND_COUNT);
    codec_int(codec, &event->index, 0, ENGINE_PROMPTS_MAX - 1);
    codec_int(codec, &event->prompt_tokens, 0, INT32_MAX);
    CODEC_PLAIN(codec, event->at_us);
    switch (event->kind) {
    case ENGINE_EVENT_ACCEPTED:
        CODEC_PLAIN(codec, event->accepted.sampling);
        CODEC_LIST(codec, event->accepted.biases, event->accepted.bias_count,
                   ENGINE_SHOWN_BIASES_MAX, NULL);
        codec_bool(codec, &event->prompt_was_cut);
        break;
    case ENGINE_EVENT_TEXT:
        codec_bytes(codec, &event->text.text, &event->text.text_bytes);
        CODEC_LIST(codec, event->text.logprobs, event->text.logprob_count, SIZE_MAX, lay_logprob);
        codec_int(codec, &event->text.generated_tokens, 0, INT32_MAX);
        if (!codec->out && !event->text.text)
            event->text.text = "";
        break;
    case ENGINE_EVENT_FINISH:
        CODEC_ENUM(codec, event->finish.reason, ENGINE_FINISH_COUNT);
        codec_int(codec, &event->finish.stop_index, -1, ENGINE_STOPS_MAX - 1);
        CODEC_PLAIN(codec, event->finish.cached_tokens);
        CODEC_PLAIN(codec, event->finish.prefilled_tokens);
        CODEC_PLAIN(codec, event->finish.generated_tokens);
        CODEC_PLAIN(codec, event->finish.drafted_tokens);
        CODEC_PLAIN(codec, event->finish.accepted_tokens);
        break;
    case ENGINE_EVENT_STARTED:
        codec_int(codec, &event->started.prompt_tokens, 0, INT32_MAX);
        codec_int(codec, &event->started.cached_tokens, 0, INT32_MAX);
        CODEC_ENUM(codec, event->started.nearest.kinship, ENGINE_KINSHIP_COUNT);
        codec_int(codec, &event->started.nearest.shared_tokens, 0, INT32_MAX);
        codec_bool(codec, &event->started.nearest.on_disk);
        CODEC_PLAIN(codec, event->started.shared_bytes);
        break;
    case ENGINE_EVENT_PROGRESS:
        CODEC_ENUM(codec, event->progress.activity, ENGINE_ACTIVITY_COUNT);
        codec_int(codec, &event->progress.prefilled_tokens, 0, INT32_MAX);
        break;
    case ENGINE_EVENT_VECTOR:
        CODEC_LIST(codec, event->vector.values, event->vector.count, SIZE_MAX, NULL);
        break;
    case ENGINE_EVENT_FAILED:
        codec_fault(codec, &event->failed);
        break;
    default:
        break;
    }
}

void wire_put_job(struct buf *out, const struct engine_job *job)
{
    codec_put(out, lay_job, job);
}

void wire_put_event(struct buf *out, const struct engine_event *event)
{
    codec_put(out, lay_event, event);
}

enum wire_status wire_read_job(struct wire_reader *reader, int fd, struct engine_job *out)
{
    return codec_read(reader, fd, lay_job, out, sizeof *out);
}

enum wire_status wire_read_event(struct wire_reader *reader, int fd, struct engine_event *out)
{
    return codec_read(reader, fd, lay_event, out, sizeof *out);
}

static enum wire_status socket_failure(void)
{
    if (errno == EAGAIN)
        return WIRE_WAIT;
    bool exhausted = errno == ENOMEM || errno == ENOBUFS || errno == ETOOMANYREFS;
    return exhausted ? WIRE_NO_MEMORY : WIRE_CLOSED;
}

enum wire_status wire_flush(struct buf *out, size_t *sent_bytes, int fd)
{
    if (out->failed)
        return WIRE_NO_MEMORY;
    while (*sent_bytes < out->size_bytes) {
        ssize_t size_bytes = send(fd, out->data + *sent_bytes, out->size_bytes - *sent_bytes,
                                  MSG_DONTWAIT | MSG_NOSIGNAL);
        if (size_bytes < 0)
            return socket_failure();
        *sent_bytes += (size_t)size_bytes;
    }
    buf_truncate(out, 0);
    *sent_bytes = 0;
    return WIRE_OK;
}

/* One byte that carries one descriptor. */
struct knock {
    struct msghdr header;
    struct iovec payload;
    char byte;
    _Alignas(struct cmsghdr) char rights[CMSG_SPACE(sizeof(int))];
};

static void knock_init(struct knock *knock)
{
    *knock = (struct knock){
        .header = {.msg_iov = &knock->payload,
                   .msg_iovlen = 1,
                   .msg_control = knock->rights,
                   .msg_controllen = sizeof knock->rights},
        .payload = {.iov_base = &knock->byte, .iov_len = 1},
    };
}

enum wire_status wire_send_job_fd(int submit_fd, int job_fd)
{
    struct knock knock;
    knock_init(&knock);
    struct cmsghdr *rights = CMSG_FIRSTHDR(&knock.header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof job_fd);
    memcpy(CMSG_DATA(rights), &job_fd, sizeof job_fd);
    if (sendmsg(submit_fd, &knock.header, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
        return socket_failure();
    return WIRE_OK;
}

enum wire_status wire_receive_job_fd(int submit_fd, int *out_job_fd)
{
    struct knock knock;
    knock_init(&knock);
    ssize_t size_bytes = recvmsg(submit_fd, &knock.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (size_bytes <= 0)
        return size_bytes ? socket_failure() : WIRE_CLOSED;
    struct cmsghdr *rights = CMSG_FIRSTHDR(&knock.header);
    if (!rights || rights->cmsg_type != SCM_RIGHTS)
        return knock.header.msg_flags & MSG_CTRUNC ? WIRE_NO_MEMORY : WIRE_MALFORMED;
    memcpy(out_job_fd, CMSG_DATA(rights), sizeof *out_job_fd);
    return WIRE_OK;
}
