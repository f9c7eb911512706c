#include "server/inference/submit.h"

#include <string.h>

#include "base/file.h"
#include "server/chat/schema/gbnf.h"
#include "server/chat/template/prompt.h"

_Static_assert((size_t)GBNF_MAX_BYTES <= ENGINE_GRAMMAR_MAX_BYTES, "an engine takes any grammar");

enum {
    TEMPLATE_MAX_BYTES = 1 << 20
};

static int check_task(enum engine_task wanted, const struct model_spec *spec,
                      const struct engine_model *model, struct fault *fault)
{
    static const char *const USES[ENGINE_TASK_COUNT] = {
        [ENGINE_TASK_GENERATE] = "generating text",
        [ENGINE_TASK_EMBED] = "embeddings",
        [ENGINE_TASK_RERANK] = "reranking",
        [ENGINE_TASK_COUNT_TOKENS] = "counting tokens",
    };
    if (wanted == model->task || wanted == ENGINE_TASK_COUNT_TOKENS)
        return 0;
    return fault_invalid(fault, "model", "'%s' is a model for %s, not for %s", spec->id,
                         USES[model->task], USES[wanted]);
}

/* The file is read for each request, so an edit takes effect without reloading the model. */
static const char *pick_template(struct submission *job, const struct model_settings *settings,
                                 const struct engine_model *model, struct fault *fault)
{
    if (!settings->chat_template[0])
        return job->conversation.tools && model->tool_template[0] ? model->tool_template
                                                                  : model->chat_template;
    int result = file_read(settings->chat_template, TEMPLATE_MAX_BYTES, &job->template_file);
    if (result < 0) {
        fault_set(fault, job->template_file.failed ? FAULT_NO_MEMORY : FAULT_BAD_FILE,
                  "cannot read chat_template %s: %s", settings->chat_template, strerror(-result));
        return NULL;
    }
    return buf_text(&job->template_file);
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

static int constrain(struct submission *job, const char *source, const struct prompt *prompt,
                     struct engine_job *work, struct fault *fault)
{
    if (work->task != ENGINE_TASK_GENERATE)
        return 0;
    job->rules = reply_rules_create(source, prompt->text, &job->conversation, fault);
    if (!job->rules)
        return -1;
    struct reply_constraint constraint = reply_rules_constraint(job->rules);
    work->grammar = constraint.grammar;
    work->grammar_after = constraint.grammar_after;
    work->show_control = constraint.show_control;
    return 0;
}

static void start_chat(struct submission *job, struct engine_job work,
                       const struct model_settings *settings, const struct ticket *ticket,
                       struct fault *fault)
{
    const struct engine_model *model = ticket_model(ticket);
    struct prompt_template template = {pick_template(job, settings, model, fault), model->bos_token,
                                       model->eos_token};
    struct prompt prompt;
    if (!template.source || merge_kwargs(job, settings->chat_template_kwargs, fault) < 0)
        return;
    if (prompt_render(&template, &job->conversation, &prompt, fault) < 0) {
        if (*settings->chat_template)
            fault_set(fault, fault->kind, "%s (%s)", fault->message, settings->chat_template);
        return;
    }
    struct engine_prompt rendered = {.text = prompt.text,
                                     .text_bytes = prompt.text_bytes,
                                     .literals = prompt.literals,
                                     .literal_count = prompt.literal_count};
    work.prompts = &rendered;
    work.prompt_count = 1;
    if (constrain(job, template.source, &prompt, &work, fault) == 0)
        job->stream = engine_stream_open(ticket_engine(ticket), &work, fault);
    prompt_free(&prompt);
}

int submission_start(struct submission *job, const struct inference *request,
                     const struct model_spec *spec, const struct ticket *ticket,
                     struct fault *fault)
{
    if (check_task(request->job.task, spec, ticket_model(ticket), fault) < 0)
        return -1;
    job->conversation = request->conversation;
    if (request->conversation.messages)
        start_chat(job, request->job, spec->settings, ticket, fault);
    else
        job->stream = engine_stream_open(ticket_engine(ticket), &request->job, fault);
    return job->stream ? 0 : -1;
}

void submission_free(struct submission *job)
{
    engine_stream_close(job->stream);
    if (job->rules)
        reply_rules_free(job->rules);
    buf_free(&job->template_file);
    cJSON_Delete(job->template_kwargs);
    *job = (struct submission){0};
}
