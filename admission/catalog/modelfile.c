#include "admission/catalog/modelfile.h"

#include <math.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"

enum {
    UNUSED_SHOWN_BYTES = 400
};

/* These tune Ollama's runner, and do not change an answer. */
static bool is_tuning(const char *name)
{
    static const char *const names[] = {"num_batch", "num_gpu",  "main_gpu",  "num_thread",
                                        "num_keep",  "use_mmap", "use_mlock", "numa",
                                        "low_vram",  "f16_kv",   "num_gqa",   "draft_num_predict"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

static bool take_sampling(const cJSON *item, struct sampling *sampling)
{
    double value = cJSON_GetNumberValue(item);
    for (size_t i = 0; i < sampling_parameter_count; i++) {
        const struct sampling_parameter *row = &sampling_parameters[i];
        if (strcmp(row->name, item->string) != 0)
            continue;
        if (!(value >= row->least && value <= row->most) ||
            (row->kind == SAMPLING_WHOLE && value != floor(value)))
            return false;
        double *field = sampling_field(sampling, row);
        *field = isnan(*field) ? value : *field;
        return true;
    }
    return false;
}

/* People set num_ctx to get past Ollama's small default, so it only ever lengthens the context, and
 * never makes a model too large to load. As in Ollama, the trained length bounds it. */
static void take_context(int64_t wanted, const struct model_info *info,
                         struct model_settings *settings)
{
    int64_t context = MIN(wanted, (int64_t)info->trained_context);
    if (settings->context || context <= BASIC_CONTEXT_MAX)
        return;
    settings->context = (int32_t)context;
    settings->min_context = settings->min_context ? settings->min_context : BASIC_CONTEXT_MAX;
}

static bool take_count(const cJSON *item, const struct model_info *info,
                       struct model_settings *settings)
{
    int64_t count = 0;
    bool is_context = strcmp(item->string, "num_ctx") == 0;
    if ((!is_context && strcmp(item->string, "num_predict") != 0) || !json_to_int(item, &count))
        return false;
    if (is_context)
        take_context(count, info, settings);
    else if (count > 0 && !settings->max_tokens)
        settings->max_tokens = (int32_t)MIN(count, INT32_MAX);
    return true;
}

static bool take_seed(const cJSON *item, struct model_settings *settings)
{
    int64_t seed = 0;
    if (strcmp(item->string, "seed") != 0 || !json_to_int(item, &seed) || seed < -1 ||
        seed > INT32_MAX)
        return false;
    if (settings->seed < 0)
        settings->seed = (int32_t)seed;
    return true;
}

/* They add to the settings' own, since they often stand for the end of a turn. 0 if some are left
 * out, and -1 without memory. */
static int take_stops(const cJSON *list, struct text_list *stops, struct arena *arena)
{
    char **items = (char **)arena_take(arena, (MODEL_STOPS_MAX + 1) * sizeof *items);
    if (!items)
        return -1;
    memcpy((void *)items, (void *)stops->items, stops->count * sizeof *items);
    stops->items = items;
    int has_all = 1;
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, list) {
        const char *text = cJSON_GetStringValue(item);
        if (!text || !*text || strlen(text) > MODEL_STOP_MAX_BYTES ||
            stops->count == MODEL_STOPS_MAX) {
            has_all = 0;
            continue;
        }
        items[stops->count] = arena_text(arena, text);
        if (!items[stops->count++])
            return -1;
    }
    return has_all;
}

int modelfile_take_parameters(const cJSON *parameters, const struct model_info *info,
                              struct model_settings *settings, struct arena *arena,
                              struct buf *out_unused)
{
    for (const cJSON *item = cJSON_IsObject(parameters) ? parameters->child : NULL; item;
         item = item->next) {
        int taken = 0;
        if (strcmp(item->string, "stop") == 0 && cJSON_IsArray(item))
            taken = take_stops(item, &settings->stop, arena);
        else
            taken = is_tuning(item->string) || take_sampling(item, &settings->sampling) ||
                    take_count(item, info, settings) || take_seed(item, settings);
        if (taken < 0)
            return -1;
        if (!taken)
            buf_printf(out_unused, ", PARAMETER %s", item->string);
    }
    return 0;
}

struct modelfile_reading {
    const struct ollama_manifest *manifest;
    const struct model_info *info;
    struct arena *arena;
    struct file_stamps *stamps;
    struct modelfile *out;
};

static int read_parameters(const struct modelfile_reading *reading, struct buf *out_unused,
                           struct fault *fault)
{
    if (!reading->manifest->parameters)
        return 0;
    cJSON *tree = ollama_read_json(reading->manifest->parameters, reading->stamps, fault);
    if (!tree)
        return -1;
    int result = modelfile_take_parameters(tree, reading->info, &reading->out->settings,
                                           reading->arena, out_unused);
    cJSON_Delete(tree);
    return result < 0 ? fault_no_memory(fault) : 0;
}

static int read_system_prompt(const struct modelfile_reading *reading, struct fault *fault)
{
    char **prompt = &reading->out->settings.system_prompt;
    if (!reading->manifest->system_prompt || **prompt)
        return 0;
    struct buf text = {0};
    int result = ollama_read_text(reading->manifest->system_prompt, reading->stamps, &text, fault);
    *prompt = arena_text(reading->arena, buf_text(&text));
    buf_free(&text);
    if (!*prompt)
        return fault_no_memory(fault);
    text_scrub(*prompt);
    return result;
}

/* With a renderer, Ollama's own code writes the prompt, and the template is only a filler. */
static int read_prompt_format(const struct modelfile_reading *reading, struct fault *fault)
{
    if (reading->info->chat_template.place.size_bytes)
        return 0;
    reading->out->origin.template_path = reading->manifest->template;
    if (!reading->manifest->config)
        return 0;
    cJSON *config = ollama_read_json(reading->manifest->config, reading->stamps, fault);
    if (!config)
        return -1;
    reading->out->origin.has_renderer = *json_get_text(config, "renderer");
    cJSON_Delete(config);
    return 0;
}

struct modelfile *modelfile_read(const struct ollama_manifest *manifest, const char *id,
                                 const struct model_settings *settings,
                                 const struct model_info *info, struct arena *arena,
                                 struct file_stamps *stamps, struct fault *fault)
{
    struct modelfile *out = arena_take(arena, sizeof *out);
    if (!out) {
        fault_no_memory(fault);
        return NULL;
    }
    *out = (struct modelfile){*settings, {.is_stored = true}};
    const struct modelfile_reading reading = {manifest, info, arena, stamps, out};
    struct buf unused = {0};
    if (manifest->messages)
        buf_puts(&unused, ", MESSAGE");
    bool is_read = read_parameters(&reading, &unused, fault) == 0 &&
                   read_system_prompt(&reading, fault) == 0 &&
                   read_prompt_format(&reading, fault) == 0;
    if (is_read && unused.size_bytes) {
        char names[UNUSED_SHOWN_BYTES];
        COPY_TEXT(names, unused.data + strlen(", "));
        text_flatten(names);
        log_warn("'%s' is served without these lines of its Modelfile: %s", id, names);
    }
    buf_free(&unused);
    return is_read ? out : NULL;
}
