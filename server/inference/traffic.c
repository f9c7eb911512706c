#include "server/inference/traffic.h"

#include <pthread.h>
#include <string.h>

#include "admission/catalog/catalog.h"
#include "base/prometheus.h"

enum {
    NAMED_MODELS_MAX = 64,
};

enum tokens {
    TOKENS_PROMPT,
    TOKENS_CACHED,
    TOKENS_GENERATED,
    TOKENS_COUNT
};

struct model_traffic {
    char id[MODEL_ID_BYTES];
    int64_t outcomes[TRAFFIC_OUTCOME_COUNT];
    int64_t tokens[TOKENS_COUNT];
    struct histogram first_token, slot_wait, duration;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct model_traffic models[NAMED_MODELS_MAX + 1]; /* the last, with no id, is the rest */
static size_t model_count;

static struct model_traffic *find_model(const char *id)
{
    size_t at = 0;
    while (at < NAMED_MODELS_MAX && at < model_count && strcmp(models[at].id, id) != 0)
        at++;
    if (at < NAMED_MODELS_MAX)
        COPY_TEXT(models[at].id, id);
    model_count = MAX(model_count, at + 1);
    return &models[at];
}

void traffic_count_run(const struct traffic_run *run)
{
    pthread_mutex_lock(&lock);
    struct model_traffic *model = find_model(run->model);
    model->outcomes[run->outcome]++;
    model->tokens[TOKENS_PROMPT] += run->prompt_tokens;
    model->tokens[TOKENS_CACHED] += run->cached_tokens;
    model->tokens[TOKENS_GENERATED] += run->generated_tokens;
    if (run->first_token_ms >= 0)
        histogram_observe(&model->first_token, run->first_token_ms);
    if (run->slot_wait_ms >= 0)
        histogram_observe(&model->slot_wait, run->slot_wait_ms);
    if (run->outcome == TRAFFIC_DONE)
        histogram_observe(&model->duration, run->duration_ms);
    pthread_mutex_unlock(&lock);
}

static void write_models(struct buf *out)
{
    static const char *const OUTCOMES[] = {"done", "failed", "cancelled"};
    static const char *const TOKENS[] = {"prompt", "cached", "generated"};
    const struct model_traffic *end = models + model_count;
    struct metric metric = metric_counter(out, "roomd_inference_requests_total",
                                          "Requests to run a model, by how they ended.");
    for (const struct model_traffic *model = models; model < end; model++)
        for (size_t i = 0; i < TRAFFIC_OUTCOME_COUNT; i++)
            metric_add(metric, LABELS("model", model->id, "outcome", OUTCOMES[i]),
                       (double)model->outcomes[i]);
    metric = metric_counter(out, "roomd_tokens_total", "Tokens. Cached ones are part of prompt.");
    for (const struct model_traffic *model = models; model < end; model++)
        for (size_t i = 0; i < TOKENS_COUNT; i++)
            metric_add(metric, LABELS("model", model->id, "kind", TOKENS[i]),
                       (double)model->tokens[i]);
    metric = metric_histogram(out, "roomd_first_token_seconds",
                              "From a request's arrival to its first output, any load included.");
    for (const struct model_traffic *model = models; model < end; model++)
        metric_add_histogram(metric, LABELS("model", model->id), &model->first_token);
    metric = metric_histogram(out, "roomd_slot_wait_seconds",
                              "How long a request waited for a slot of its loaded model.");
    for (const struct model_traffic *model = models; model < end; model++)
        metric_add_histogram(metric, LABELS("model", model->id), &model->slot_wait);
    metric = metric_histogram(out, "roomd_inference_duration_seconds",
                              "From a request's arrival to the end of its complete answer.");
    for (const struct model_traffic *model = models; model < end; model++)
        metric_add_histogram(metric, LABELS("model", model->id), &model->duration);
}

void traffic_write(struct buf *out)
{
    pthread_mutex_lock(&lock);
    write_models(out);
    pthread_mutex_unlock(&lock);
}
