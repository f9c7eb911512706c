#include "engine/protocol/job_check.h"

#include <inttypes.h>
#include <string.h>

enum engine_task engine_task_of(const struct engine_options *options)
{
    if (!options->pooling || strcmp(options->pooling, "none") == 0)
        return ENGINE_TASK_GENERATE;
    return strcmp(options->pooling, "rank") == 0 ? ENGINE_TASK_RERANK : ENGINE_TASK_EMBED;
}

const char *engine_job_prompts_param(const struct engine_job *job)
{
    if (job->task == ENGINE_TASK_EMBED)
        return "input";
    return job->task == ENGINE_TASK_RERANK ? "documents" : "prompt";
}

static int check_task(enum engine_task task, const struct job_target *target, struct fault *fault)
{
    static const char *const purposes[ENGINE_TASK_COUNT] = {
        [ENGINE_TASK_GENERATE] = "generating text",
        [ENGINE_TASK_EMBED] = "embeddings",
        [ENGINE_TASK_RERANK] = "reranking",
        [ENGINE_TASK_COUNT_TOKENS] = "counting tokens",
    };
    if (task == target->task || task == ENGINE_TASK_COUNT_TOKENS)
        return 0;
    const char *advice = "";
    if (task == ENGINE_TASK_EMBED)
        advice = "; to embed with it, set its `pooling` to mean, cls or last";
    else if (task == ENGINE_TASK_RERANK)
        advice = "; if it is a reranker, set its `pooling` to rank";
    return fault_invalid(fault, "model", "'%s' is a model for %s, not for %s%s", target->name,
                         purposes[target->task], purposes[task], advice);
}

static int check_token(int32_t token, const struct job_target *target, const char *param,
                       struct fault *fault)
{
    if (token >= 0 && token < target->token_count)
        return 0;
    return fault_invalid(fault, param, "token id %d is outside the model's vocabulary, 0 to %d",
                         token, target->token_count - 1);
}

int engine_job_check(const struct engine_job *job, const struct job_target *target,
                     struct fault *fault)
{
    if (check_task(job->task, target, fault) < 0)
        return -1;
    if (job->bias_count > (size_t)target->token_count)
        return fault_invalid(fault, "logit_bias",
                             "there are more biases than the model has tokens");
    for (size_t i = 0; i < job->bias_count; i++)
        if (check_token(job->biases[i].token, target, "logit_bias", fault) < 0)
            return -1;
    const char *param = engine_job_prompts_param(job);
    for (size_t i = 0; i < job->prompt_count; i++)
        for (size_t j = 0; j < job->prompts[i].token_count; j++)
            if (check_token(job->prompts[i].tokens[j], target, param, fault) < 0)
                return -1;
    return 0;
}

int engine_job_check_length(const struct engine_job *job, size_t index, int64_t tokens,
                            bool estimated, int32_t context, struct fault *fault)
{
    const char *param = engine_job_prompts_param(job);
    if (tokens + (job->task == ENGINE_TASK_GENERATE) <= context)
        return 0;
    /* LangChain looks for the first four words, and LiteLLM for "this model's ... is". */
    fault_set(fault, FAULT_TOO_LONG,
              "prompt is too long: it has %s%" PRId64 " tokens, and this model's maximum context "
              "length is %d tokens%s; " ENGINE_CONTEXT_ADVICE,
              estimated ? "about " : "", tokens, context,
              tokens == context ? ", answer included" : "");
    if (job->task != ENGINE_TASK_GENERATE)
        fault_set(fault, FAULT_TOO_LONG,
                  "%s, or set its `truncate` to cut inputs that are too large", fault->message);
    if (index > 0)
        fault_set(fault, FAULT_TOO_LONG, "%s (it is %s[%zu])", fault->message, param, index);
    COPY_TEXT(fault->param, param);
    return -1;
}
