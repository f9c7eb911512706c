#include "tests/support/replay.h"

#include <string.h>

static int play_result(struct answer *answer, int index, const struct reply_rules *rules,
                       const char *const *pieces, struct buf *events, struct fault *fault)
{
    const struct engine_job *job = &answer->request->job;
    if (job->task == ENGINE_TASK_COUNT_TOKENS && !job->lists_tokens)
        return 0;
    if (job->task == ENGINE_TASK_EMBED || job->task == ENGINE_TASK_RERANK) {
        static const float ONE = 1;
        struct engine_event vector = {ENGINE_EVENT_VECTOR, index, .vector = {&ONE, 1}};
        return answer_add(answer, &vector, rules, events, fault);
    }
    struct engine_event finish = {ENGINE_EVENT_FINISH, index, .finish.reason = ENGINE_FINISH_END};
    for (; *pieces; pieces++) {
        struct engine_candidate token = {*pieces, strlen(*pieces), -0.5F, 1};
        struct engine_logprob logprob = {token, &token, job->top_logprobs > 0};
        struct engine_event text = {ENGINE_EVENT_TEXT, index,
                                    .text = {token.piece, token.piece_bytes, &logprob,
                                             job->top_logprobs >= 0 || job->lists_tokens,
                                             finish.finish.generated_tokens + 1}};
        if (answer_add(answer, &text, rules, events, fault) < 0)
            return -1;
        finish.finish.generated_tokens++;
    }
    return answer_add(answer, &finish, rules, events, fault);
}

static int play(struct answer *answer, const struct reply_rules *rules, const char *const *pieces,
                struct buf *out, struct fault *fault)
{
    const struct dialect *dialect = answer->dialect;
    bool stream = answer->request->stream;
    if (stream && dialect->begin)
        dialect->begin(answer, out);
    for (int i = 0; i < answer->choice_count; i++) {
        if (play_result(answer, i, rules, pieces, stream ? out : NULL, fault) < 0)
            return -1;
    }
    if (stream) {
        dialect->end(answer, out);
    } else {
        struct json_writer writer;
        dialect_open_whole(answer, &writer);
        json_writer_next(&writer, out, SIZE_MAX);
        json_writer_free(&writer);
    }
    return out->failed ? fault_no_memory(fault) : 0;
}

int replay(const struct dialect *dialect, const cJSON *body, const char *template,
           const char *const *pieces, struct buf *out, struct fault *fault)
{
    struct inference request;
    struct answer answer = {0};
    struct reply_rules *rules = NULL;
    int result = dialect_parse(dialect, body, &request, fault);
    if (result == 0)
        result = attachments_settle(&request.attachments, request.messages, request.model,
                                    MODALITY_TEXT | MODALITY_IMAGE | MODALITY_AUDIO, fault);
    if (result == 0 && request.conversation.messages) {
        rules = reply_rules_create(template, "", &request.conversation, fault);
        result = rules ? 0 : -1;
    }
    if (result == 0)
        result = answer_init(&answer, dialect, &request, fault);
    struct engine_job prepared = {.prompts = &(struct engine_prompt){.text = ""},
                                  .prompt_count = 1};
    answer.prepared = &prepared;
    if (result == 0)
        result = play(&answer, rules, pieces, out, fault);
    answer_free(&answer);
    if (rules)
        reply_rules_free(rules);
    inference_free(&request);
    return result;
}
