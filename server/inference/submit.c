#include "server/inference/submit.h"

#include <string.h>

#include "base/file.h"
#include "server/chat/schema/gbnf.h"

_Static_assert((size_t)GBNF_MAX_BYTES <= ENGINE_GRAMMAR_MAX_BYTES, "an engine takes any grammar");

/* It is read for each request, so that an edit to a chat_template file takes effect without
 * reloading the model, and a folder of many models keeps none in memory. */
static int read_template(const struct submission *job, const struct model_spec *spec,
                         struct buf *out, struct fault *fault)
{
    const char *path = spec->settings->chat_template;
    if (!*path)
        return model_info_template(&spec->info,
                                   engine_file_path(&spec->options.files, ENGINE_FILE_WEIGHTS),
                                   job->conversation.tools != NULL, out, fault);
    int result = file_read(path, TEMPLATE_MAX_BYTES, out);
    if (result < 0)
        return fault_set(fault, out->failed ? FAULT_NO_MEMORY : FAULT_BAD_FILE,
                         "cannot read chat_template %s: %s", path, strerror(-result));
    return 0;
}

static int merge_kwargs(struct submission *job, const char *own, struct fault *fault)
{
    if (!own[0])
        return 0;
    cJSON *merged = json_parse(own, strlen(own), fault);
    if (!merged)
        return -1;
    const cJSON *asked = job->conversation.template_kwargs;
    job->conversation.template_kwargs = job->template_kwargs = merged;
    for (cJSON *item = merged->child, *next = NULL; item; item = next) {
        next = item->next;
        if (cJSON_GetObjectItemCaseSensitive(asked, item->string))
            cJSON_Delete(cJSON_DetachItemViaPointer(merged, item));
    }
    cJSON *item = NULL;
    cJSON_ArrayForEach (item, asked)
        cJSON_AddItemReferenceToObject(merged, item->string, item);
    return json_take_failure() ? fault_no_memory(fault) : 0;
}

static int constrain(struct submission *job, const char *source, struct fault *fault)
{
    struct engine_job *work = &job->work;
    if (work->task != ENGINE_TASK_GENERATE)
        return 0;
    job->rules = reply_rules_create(source, job->prompt.text, &job->conversation, fault);
    if (!job->rules)
        return -1;
    struct reply_constraint constraint = reply_rules_constraint(job->rules);
    work->grammar = constraint.grammar;
    work->grammar_after = constraint.grammar_after;
    work->show_control = constraint.show_control;
    return 0;
}

static enum engine_speaker last_speaker(const cJSON *messages)
{
    const char *role = messages->child ? json_get_text(messages->child->prev, "role") : NULL;
    if (role && !strcmp(role, "user"))
        return ENGINE_SPEAKER_USER;
    return role && !strcmp(role, "tool") ? ENGINE_SPEAKER_TOOL : ENGINE_SPEAKER_UNKNOWN;
}

static int render(struct submission *job, const struct model_spec *spec, const char *source,
                  struct fault *fault)
{
    const struct model_settings *settings = spec->settings;
    struct prompt_template template = {source, spec->info.bos_text, spec->info.eos_text,
                                       job->watch};
    struct prompt prompt;
    if (merge_kwargs(job, settings->chat_template_kwargs, fault) < 0)
        return -1;
    if (prompt_render(&template, &job->conversation, &prompt, fault) < 0) {
        if (*settings->chat_template)
            fault_set(fault, fault->kind, "%s (%s)", fault->message, settings->chat_template);
        return -1;
    }
    job->prompt = prompt;
    job->rendered = (struct engine_prompt){.text = prompt.text,
                                           .text_bytes = prompt.text_bytes,
                                           .literals = prompt.literals,
                                           .literal_count = prompt.literal_count};
    job->work.prompts = &job->rendered;
    job->work.prompt_count = 1;
    job->work.last_speaker = last_speaker(job->conversation.messages);
    return constrain(job, source, fault);
}

int submission_prepare(struct submission *job, const struct inference *request,
                       const struct model_spec *spec, struct fault *fault)
{
    struct job_target target = {spec->id, engine_task_of(&spec->options), spec->info.token_count};
    job->work = request->job;
    job->conversation = request->conversation;
    if (engine_job_check(&job->work, &target, fault) < 0)
        return -1;
    if (request->dimensions > (size_t)spec->info.output_width)
        return fault_invalid(fault, "dimensions", "'dimensions' is %zu, but the model has only %d",
                             request->dimensions, spec->info.output_width);
    if (!job->conversation.messages)
        return 0;
    struct buf source = {0};
    int result = read_template(job, spec, &source, fault);
    if (result == 0)
        result = render(job, spec, buf_text(&source), fault);
    buf_free(&source);
    return result;
}

size_t submission_size_bytes(const struct submission *job)
{
    return job->prompt.text_bytes + job->prompt.literal_count * sizeof *job->prompt.literals +
           (job->work.grammar ? strlen(job->work.grammar) : 0);
}

int submission_start(struct submission *job, struct engine *engine, struct fault *fault)
{
    job->stream = engine_stream_open(engine, &job->work, fault);
    return job->stream ? 0 : -1;
}

void submission_accepted(struct submission *job)
{
    prompt_free(&job->prompt);
    job->prompt = (struct prompt){0};
    job->rendered = (struct engine_prompt){0};
}

void submission_hang_up(struct submission *job)
{
    engine_stream_close(job->stream);
    job->stream = NULL;
}

void submission_free(struct submission *job)
{
    submission_hang_up(job);
    prompt_free(&job->prompt);
    reply_rules_free(job->rules);
    cJSON_Delete(job->template_kwargs);
}
