#include "server/inference/submit.h"

#include <string.h>

#include "server/chat/schema/gbnf.h"
#include "server/inference/model_template.h"
#include "server/inference/thinking.h"

_Static_assert((size_t)GBNF_MAX_BYTES <= ENGINE_GRAMMAR_MAX_BYTES, "an engine takes any grammar");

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
    if (!work->grammar) {
        work->grammar = constraint.grammar;
        work->grammar_after = constraint.grammar_after;
    } else if (constraint.reasoning_begun && !strstr(work->grammar, constraint.reasoning_close)) {
        /* A client's own grammar is for the answer, unless it spells out the reasoning's end. */
        work->grammar_after = constraint.reasoning_close;
    }
    work->show_control |= constraint.show_control;
    if (work->stop_count || job->conversation.limits_thinking)
        work->reasoning = (struct engine_reasoning){
            constraint.reasoning_open,
            constraint.reasoning_close,
            constraint.next_message,
            constraint.answer_open,
            constraint.reasoning_begun,
            job->conversation.limits_thinking ? job->conversation.thinking_tokens : -1};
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

/* A chat UI offers its tools with every message, so a refusal would leave the model unusable. A
 * forced call is still refused, by the reply's rules. */
static int leave_out_tools(struct submission *job, const char *source,
                           const struct template_facts *facts, struct fault *fault)
{
    struct conversation *conversation = &job->conversation;
    if (!conversation->tools || conversation->tool_choice != TOOL_CHOICE_AUTO ||
        !*facts->why_no_calls)
        return 0;
    const cJSON *kwargs = conversation->template_kwargs;
    int reads = kwargs ? template_reads_calls_with(source, kwargs, fault) : 0;
    if (reads == 0)
        conversation->tools = NULL;
    return MIN(reads, 0);
}

/* Where a template has neither a switch nor a lower effort, only a budget can end thinking. */
static void enforce_no_thinking(struct submission *job, const struct inference *request,
                                const struct template_facts *facts)
{
    struct conversation *conversation = &job->conversation;
    if (effort_parse(conversation->reasoning_effort) != EFFORT_NONE || request->effort_implied ||
        *facts->thinking_switch || facts->efforts)
        return;
    conversation->limits_thinking = true;
    conversation->thinking_tokens = 0;
}

static int prepare_chat(struct submission *job, struct inference *request,
                        const struct model_spec *spec, struct buf *source, struct fault *fault)
{
    struct template_facts facts = {0};
    if (merge_kwargs(job, spec->settings->chat_template_kwargs, fault) < 0 ||
        model_template_read(spec, job->conversation.tools != NULL, source, &facts, fault) < 0 ||
        leave_out_tools(job, buf_text(source), &facts, fault) < 0)
        return -1;
    if (job->conversation.tools != request->conversation.tools) {
        ignored_add(&request->ignored, "tools");
        COPY_TEXT(request->ignored.reason, facts.why_no_calls);
        /* A GGUF may have another template for chats without tools. */
        buf_truncate(source, 0);
        if (model_template_read(spec, false, source, &facts, fault) < 0)
            return -1;
    }
    enforce_no_thinking(job, request, &facts);
    inference_check_thinking(request, &facts);
    return render(job, spec, buf_text(source), fault);
}

int submission_prepare(struct submission *job, struct inference *request,
                       const struct model_spec *spec, struct fault *fault)
{
    struct job_target target = {spec->id, engine_task_of(&spec->options), spec->info.token_count};
    job->work = request->job;
    job->conversation = request->conversation;
    if (engine_job_check(&job->work, &target, fault) < 0)
        return -1;
    if (job->work.prompt_count && job->work.prompts->suffix && !model_info_fills_gaps(&spec->info))
        return fault_invalid(fault, "suffix",
                             "'%s' cannot complete text before a suffix: it has no "
                             "fill-in-the-middle tokens",
                             spec->id);
    if (job->work.task == ENGINE_TASK_EMBED && !request->takes_rows &&
        strcmp(spec->options.pooling, "tokens") == 0)
        return fault_invalid(fault, "model",
                             "'%s' has 'pooling = none', so it gives a vector for each token, "
                             "which only POST /embedding can return",
                             spec->id);
    if (request->dimensions > (size_t)spec->info.output_width)
        return fault_invalid(fault, "dimensions", "'dimensions' is %zu, but the model has only %d",
                             request->dimensions, spec->info.output_width);
    if (!job->conversation.messages)
        return 0;
    struct buf source = {0};
    int result = prepare_chat(job, request, spec, &source, fault);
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
