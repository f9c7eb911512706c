#include "server/api/llama/completion_request.h"

#include <math.h>
#include <string.h>

#include "server/api/llama/settings.h"
#include "server/api/openai/openai.h"

enum {
    RESPONSE_FIELDS_MAX = 64
};

static void read_response_fields(const struct fields *body, struct inference *request)
{
    const cJSON *paths = field_array(body, "response_fields");
    if (!paths || !paths->child)
        return;
    bool valid = cJSON_GetArraySize(paths) <= RESPONSE_FIELDS_MAX;
    for (const cJSON *path = paths->child; path; path = path->next)
        valid = valid && cJSON_IsString(path);
    if (!valid)
        fields_refuse(body, "response_fields", "must hold up to %d strings", RESPONSE_FIELDS_MAX);
    request->notes = paths;
}

static void read_options(const struct fields *body, struct inference *request)
{
    struct engine_job *job = &request->job;
    int32_t top_count = (int32_t)field_int(body, "n_probs", 0, ENGINE_TOP_LOGPROBS_MAX, 0);
    job->top_logprobs = top_count ? top_count : -1;
    job->scores_draw = field_bool(body, "post_sampling_probs", false);
    openai_read_options(body, request);
    job->has_seed = job->has_seed && job->seed != LLAMA_RANDOM_SEED;
    job->choices = (int32_t)field_int(body, "n_cmpl", 1, ENGINE_CHOICES_MAX, job->choices);
    if (job->prompt_count * (size_t)job->choices > ENGINE_CHOICES_MAX)
        fields_refuse(body, "prompt",
                      "and 'n_cmpl' ask for %zu completions; at most %d are accepted",
                      job->prompt_count * (size_t)job->choices, ENGINE_CHOICES_MAX);
    job->lists_tokens = field_bool(body, "return_tokens", false) || request->stream;
    job->least_indent = (int32_t)field_int(body, "n_indent", 0, INT32_MAX, 0);
    job->line_limit_ms = (int32_t)fmax(field_number(body, "t_max_predict_ms", -1, INT32_MAX), 0);
    /* Editors send it, and llama-server does nothing with it either. */
    field_item(body, "t_max_prompt_ms");
    read_response_fields(body, request);
}

void llama_parse_completion(const struct fields *body, struct inference *request)
{
    inference_read_prompts(request, body, "prompt");
    read_options(body, request);
}

static const char *text_or(const char *text, const char *unset)
{
    return text ? text : unset;
}

static void read_files(const struct fields *body, struct inference *request,
                       struct engine_prompt *prompt)
{
    size_t count = (size_t)cJSON_GetArraySize(field_array(body, "input_extra"));
    if (count > ENGINE_SOURCE_FILES_MAX) {
        fields_refuse(body, "input_extra", "holds %zu files; at most %d are accepted", count,
                      ENGINE_SOURCE_FILES_MAX);
        return;
    }
    struct engine_source_file *files = inference_alloc(request, body, count, sizeof *files);
    prompt->files = files;
    for (struct fields file = fields_first(body, "input_extra"); file.object; fields_next(&file))
        files[prompt->file_count++] =
            (struct engine_source_file){.name = text_or(field_string(&file, "filename"), "tmp"),
                                        .text = field_string(&file, field_required(&file, "text"))};
}

void llama_parse_infill(const struct fields *body, struct inference *request)
{
    const char *prefix = text_or(field_string(body, field_required(body, "input_prefix")), "");
    const char *suffix = text_or(field_string(body, field_required(body, "input_suffix")), "");
    const char *typed = text_or(field_string(body, "prompt"), "");
    size_t text_bytes = strlen(prefix) + strlen(typed);
    char *text = inference_alloc(request, body, text_bytes + 1, 1);
    struct engine_prompt *prompt = inference_alloc(request, body, 1, sizeof *prompt);
    if (!text || !prompt)
        return;
    stpcpy(stpcpy(text, prefix), typed);
    *prompt = (struct engine_prompt){.text = text,
                                     .text_bytes = text_bytes,
                                     .suffix = suffix,
                                     .in_project = true,
                                     .may_be_cut = true};
    read_files(body, request, prompt);
    request->job.prompts = prompt;
    request->job.prompt_count = 1;
    read_options(body, request);
}
