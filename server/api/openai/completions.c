/* POST /v1/completions */
#include <math.h>

#include "server/api/openai/logprobs.h"
#include "server/api/openai/openai.h"

static const struct openai_names NAMES = {"cmpl-", "text_completion", "text_completion"};

static void parse(const struct fields *body, struct inference *request)
{
    struct engine_job *job = &request->job;
    inference_read_gaps(request, body, "prompt", "suffix");
    openai_read_options(body, request);
    job->echo = field_bool(body, "echo", false);
    const cJSON *logprobs = field_item(body, "logprobs");
    if (cJSON_IsBool(logprobs))
        job->top_logprobs = cJSON_IsTrue(logprobs) ? 0 : -1;
    else
        job->top_logprobs = (int32_t)field_int(body, "logprobs", 0, ENGINE_TOP_LOGPROBS_MAX, -1);
    if (job->prompt_count * (size_t)job->choices > ENGINE_CHOICES_MAX)
        fields_refuse(body, "prompt", "and 'n' ask for %zu completions; at most %d are accepted",
                      job->prompt_count * (size_t)job->choices, ENGINE_CHOICES_MAX);
    if (job->echo && fields_ok(body) && job->prompts->suffix)
        fields_refuse(body, "echo", "cannot be used with 'suffix'");
    if (field_int(body, "best_of", 1, INT32_MAX, 1) > job->choices)
        inference_refuse_option(body, "best_of", NAN);
    struct fields format = fields_child(body, "response_format");
    field_choice(&format, "type", (const char *const[]){"text", NULL}, 0);
}

static void describe(const struct choice *choice, cJSON *entry)
{
    json_add_text(entry, "text", choice->first ? buf_text(&choice->first->text) : "");
    json_attach(entry, "logprobs", logprobs_completion_json(choice));
}

static cJSON *whole(const struct answer *answer)
{
    return openai_whole(answer, &NAMES, describe);
}

static void send_text(struct choice *choice, const char *text, bool finishes, struct buf *out)
{
    cJSON *entry = cJSON_CreateObject();
    json_add_text(entry, "text", text);
    json_attach(entry, "logprobs", logprobs_completion_json(choice));
    openai_send_chunk(choice, &NAMES, entry, finishes, out);
}

static void send_part(struct answer *answer, const struct part *part, struct buf *out)
{
    (void)answer;
    send_text(part->choice, part->text, false, out);
}

static void send_finish(struct answer *answer, struct choice *choice, struct buf *out)
{
    (void)answer;
    send_text(choice, "", true, out);
}

static void send_progress(struct choice *choice, struct buf *out)
{
    openai_send_progress(choice, &NAMES, out);
}

static void send_end(struct answer *answer, struct buf *out)
{
    openai_end(answer, &NAMES, out);
}

const struct dialect OPENAI_COMPLETIONS = {
    .parse = parse,
    .whole = whole,
    .logprob = logprobs_add_completion,
    .progress = send_progress,
    .part = send_part,
    .finish = send_finish,
    .heartbeat = openai_heartbeat,
    .end = send_end,
    .fail = openai_fail,
};
