/* GET /api/tags and /api/ps, and POST /api/show. None of them starts or waits for an engine. */
#include <gnutls/crypto.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "server/api/ollama/ollama.h"
#include "server/inference/model_list.h"
#include "server/inference/model_template.h"

/* Ollama's own figure for a model that stays is 292 years, and its `ps` prints "Forever" past 20.
 */
#define FOR_EVER_MS (INT64_C(100) * 365 * 86400000)

static const char *family_of(const struct model_spec *spec)
{
    return *spec->info.architecture ? spec->info.architecture : "external";
}

/* Zed takes no null among the strings. */
static void add_details(cJSON *model, const struct model_spec *spec)
{
    const struct model_info *info = &spec->info;
    double parameters = (double)info->parameters;
    char size[32] = "";
    if (parameters >= 1e9)
        (void)snprintf(size, sizeof size, "%.1fB", parameters / 1e9);
    else if (parameters > 0)
        (void)snprintf(size, sizeof size, "%.2fM", parameters / 1e6);
    cJSON *details = cJSON_AddObjectToObject(model, "details");
    json_add_text(details, "parent_model", "");
    json_add_text(details, "format", settings_declare_need(spec->settings) ? "" : "gguf");
    json_add_text(details, "family", family_of(spec));
    json_add_text(cJSON_AddArrayToObject(details, "families"), NULL, family_of(spec));
    json_add_text(details, "parameter_size", size);
    json_add_text(details, "quantization_level", info->quantization ? info->quantization : "");
}

/* Clients use it to tell models and versions apart. Hashing the weights would take minutes. */
static void add_digest(cJSON *model, const struct model_spec *spec)
{
    char identity[MODEL_ID_BYTES + 48];
    (void)snprintf(identity, sizeof identity, "%s %" PRId64 " %" PRId64, spec->id,
                   spec->info.file_bytes, spec->created_s);
    unsigned char hash[32] = {0};
    (void)gnutls_hash_fast(GNUTLS_DIG_SHA256, identity, strlen(identity), hash);
    char digits[2 * sizeof hash + 1];
    for (size_t i = 0; i < sizeof hash; i++)
        (void)snprintf(digits + 2 * i, 3, "%02x", hash[i]);
    json_add_text(model, "digest", digits);
}

/* Nothing is known of an external engine that declares its need. Most of them chat and call tools,
 * and editors hide a model that does not say so. */
static void add_capabilities(cJSON *model, const struct model_spec *spec)
{
    cJSON *chat = model_template_describe(spec);
    cJSON *list = json_attach(model, "capabilities", model_capabilities(spec, chat));
    cJSON_Delete(chat);
    if (settings_declare_need(spec->settings))
        json_add_text(list, NULL, "completion");
    if (spec->command && engine_task_of(&spec->options) == ENGINE_TASK_GENERATE)
        json_add_text(list, NULL, "tools");
}

/* Every name of Ollama's has a tag, and clients compare names whole. */
static cJSON *append_model(cJSON *models, const struct model_spec *spec)
{
    char name[MODEL_ID_BYTES + sizeof ":latest"];
    (void)snprintf(name, sizeof name, "%s%s", spec->id, strchr(spec->id, ':') ? "" : ":latest");
    cJSON *model = json_append_object(models);
    json_add_text(model, "name", name);
    json_add_text(model, "model", name);
    add_digest(model, spec);
    add_details(model, spec);
    return model;
}

static void append_tag(cJSON *models, const struct model_spec *spec,
                       const struct model_status *status)
{
    (void)status;
    /* This API has no route for it. */
    if (engine_task_of(&spec->options) == ENGINE_TASK_RERANK)
        return;
    cJSON *model = append_model(models, spec);
    ollama_add_time(model, "modified_at", spec->created_s * 1000);
    json_add_int(model, "size", spec->info.file_bytes);
    add_capabilities(model, spec);
}

static void append_if_loaded(cJSON *models, const struct model_spec *spec,
                             const struct model_status *status)
{
    const struct engine_status *engine = status->engine;
    if (!engine || (status->state != MODEL_STATE_READY && status->state != MODEL_STATE_DRAINING))
        return;
    cJSON *model = append_model(models, spec);
    json_add_int(model, "size", engine->need.device_bytes + engine->need.host_bytes);
    /* Clients take the rest for layers that run on the CPU. */
    bool all_on_device = engine->need.device_bytes && engine->device_layers >= engine->layers;
    json_add_int(model, "size_vram",
                 engine->need.device_bytes + (all_on_device ? engine->need.host_bytes : 0));
    ollama_add_time_from_now(model, "expires_at",
                             engine->idle_ttl_ms ? engine->idle_ttl_ms - engine->idle_ms
                                                 : FOR_EVER_MS);
    if (engine->context != CONTEXT_UNKNOWN)
        json_add_int(model, "context_length", engine->context);
}

static void send_list(struct exchange *exchange,
                      void (*append)(cJSON *models, const struct model_spec *spec,
                                     const struct model_status *status))
{
    struct problem problem = {0};
    struct model_list list = {0};
    if (model_list_take(exchange, &list, &problem.fault) < 0) {
        model_list_free(&list);
        exchange_fail(exchange, &problem);
        return;
    }
    cJSON *body = cJSON_CreateObject();
    cJSON *models = cJSON_AddArrayToObject(body, "models");
    for (size_t i = 0; i < list.count; i++)
        append(models, list.entries[i].spec, model_list_status(&list, list.entries[i].spec));
    model_list_free(&list);
    exchange_send_json(exchange, 200, body);
}

void handle_ollama_tags(struct exchange *exchange)
{
    send_list(exchange, append_tag);
}

void handle_ollama_ps(struct exchange *exchange)
{
    send_list(exchange, append_if_loaded);
}

/* Under the GGUF's names. Editors size their prompts by context_length, so it is the one in force.
 */
static void add_model_info(cJSON *body, const struct model_spec *spec, int32_t context)
{
    const struct model_info *info = &spec->info;
    const struct {
        const char *name;
        int64_t value;
    } figures[] = {
        {"context_length", context},
        {"embedding_length", info->embedding_width},
        {"block_count", info->layers},
        {"attention.head_count", info->heads},
        {"attention.head_count_kv", info->kv_heads},
        {"attention.sliding_window", info->window_tokens},
        {"expert_count", info->experts},
        {"expert_used_count", info->used_experts},
        {"vocab_size", info->token_count},
    };
    cJSON *keys = cJSON_AddObjectToObject(body, "model_info");
    json_add_text(keys, "general.architecture", family_of(spec));
    json_add_text(keys, "general.basename", spec->id);
    if (info->parameters)
        json_add_int(keys, "general.parameter_count", info->parameters);
    for (size_t i = 0; i < COUNT_OF(figures); i++) {
        char name[GGUF_TEXT_BYTES + 32];
        (void)snprintf(name, sizeof name, "%s.%s", family_of(spec), figures[i].name);
        if (figures[i].value)
            json_add_int(keys, name, figures[i].value);
    }
}

/* A line for each value that the name's settings give. */
static void write_parameters(const struct model_settings *settings, int32_t context,
                             struct buf *out)
{
    if (context)
        buf_printf(out, "%-30s %d\n", "num_ctx", context);
    if (settings->max_tokens)
        buf_printf(out, "%-30s %d\n", "num_predict", settings->max_tokens);
    struct sampling sampling = settings->sampling;
    for (size_t i = 0; i < sampling_parameter_count; i++) {
        double value = *sampling_field(&sampling, &sampling_parameters[i]);
        if (!isnan(value))
            buf_printf(out, "%-30s %.10g\n", sampling_parameters[i].name, value);
    }
    for (size_t i = 0; i < settings->stop.count; i++) {
        buf_printf(out, "%-30s ", "stop");
        json_print(cJSON_CreateStringReference(settings->stop.items[i]), out);
        buf_putc(out, '\n');
    }
    if (out->size_bytes)
        buf_truncate(out, out->size_bytes - 1);
}

/* A template that cannot be read is left empty: a chat says what is wrong with it. */
static void read_template(const struct model_spec *spec, struct buf *out)
{
    struct template_facts facts;
    struct fault flaw;
    if (!spec->command && model_template_read(spec, true, out, &facts, &flaw) < 0)
        buf_truncate(out, 0);
    if (out->data)
        text_scrub(out->data);
}

static void send_description(struct exchange *exchange, const struct model_spec *spec)
{
    int32_t context = spec->options.context == CONTEXT_UNKNOWN
                          ? 0
                          : admission_context(exchange_setup(exchange)->admission, spec);
    struct buf template = {0}, parameters = {0};
    read_template(spec, &template);
    write_parameters(spec->settings, context, &parameters);
    cJSON *body = template.failed || parameters.failed ? NULL : cJSON_CreateObject();
    add_capabilities(body, spec);
    json_add_text(body, "modelfile", "");
    json_add_text(body, "template", buf_text(&template));
    json_add_text(body, "parameters", buf_text(&parameters));
    if (*spec->settings->system_prompt)
        json_add_text(body, "system", spec->settings->system_prompt);
    add_details(body, spec);
    add_model_info(body, spec, context);
    ollama_add_time(body, "modified_at", spec->created_s * 1000);
    buf_free(&template);
    buf_free(&parameters);
    exchange_send_json(exchange, 200, body);
}

void handle_ollama_show(struct exchange *exchange)
{
    struct problem problem = {0};
    const char *name = ollama_read_model(exchange, &problem.fault);
    struct model_spec *spec = name ? find_model(exchange, name, &problem.fault) : NULL;
    if (spec)
        send_description(exchange, spec);
    else
        exchange_fail(exchange, &problem);
    model_spec_unref(spec);
}
