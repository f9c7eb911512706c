#include "server/inference/model_template.h"

#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "server/chat/template/go_template.h"

static int read_file(const char *path, struct buf *source, struct template_facts *facts,
                     struct fault *fault)
{
    int result = file_read(path, TEMPLATE_MAX_BYTES, source);
    if (result < 0)
        return fault_set(fault, source->failed ? FAULT_NO_MEMORY : FAULT_BAD_FILE,
                         "cannot read chat_template %s: %s", path, strerror(-result));
    if (template_facts_get(buf_text(source), facts, fault) < 0)
        return -1;
    return facts->flaw ? fault_set(fault, FAULT_BAD_FILE,
                                   "chat_template %s is not a chat template: %s", path, facts->flaw)
                       : 0;
}

static int translate_file(const char *path, struct buf *source, struct template_facts *facts,
                          struct fault *fault)
{
    struct buf text = {0};
    int result = file_read(path, TEMPLATE_MAX_BYTES, &text);
    if (result < 0)
        fault_set(fault, text.failed ? FAULT_NO_MEMORY : FAULT_BAD_FILE, "%s", strerror(-result));
    else
        result = go_template_translate(buf_text(&text), source, fault);
    buf_free(&text);
    if (result < 0 || template_facts_get(buf_text(source), facts, fault) < 0)
        return -1;
    const char *flaw = facts->flaw ? facts->flaw : facts->error;
    return *flaw ? fault_set(fault, FAULT_BAD_FILE, "%s", flaw) : 0;
}

/* ChatML would be a guess where the model is known to have a format of its own. */
static int read_ollamas(const struct model_spec *spec, struct buf *source,
                        struct template_facts *facts, struct fault *fault)
{
    if (spec->ollama.has_renderer)
        fault_set(fault, FAULT_BAD_FILE, "Ollama writes its prompts with a RENDERER");
    else if (translate_file(spec->ollama.template_path, source, facts, fault) == 0)
        return 0;
    if (fault->kind == FAULT_NO_MEMORY)
        return -1;
    return fault_set(fault, FAULT_BAD_FILE,
                     "the GGUF of '%s' has no chat template, and its Ollama TEMPLATE cannot be "
                     "used: %s. Set `chat_template` to a Jinja file",
                     spec->id, fault->message);
}

static bool uses_ollamas(const struct model_spec *spec)
{
    return spec->ollama.template_path || spec->ollama.has_renderer;
}

/* It is read for each request, so that an edit to a chat_template file takes effect without
 * reloading the model, and a folder of many models keeps none in memory. */
int model_template_read(const struct model_spec *spec, bool with_tools, struct buf *source,
                        struct template_facts *facts, struct fault *fault)
{
    if (*spec->settings->chat_template)
        return read_file(spec->settings->chat_template, source, facts, fault);
    if (uses_ollamas(spec))
        return read_ollamas(spec, source, facts, fault);
    const char *path = engine_file_path(&spec->options.files, ENGINE_FILE_WEIGHTS);
    if (model_info_template(&spec->info, path, with_tools, source, fault) < 0 ||
        template_facts_get(buf_text(source), facts, fault) < 0)
        return -1;
    return facts->flaw ? fault_set(fault, FAULT_BAD_FILE,
                                   "the chat template in %s is none: %s. Set `chat_template` to a "
                                   "file that has the right one",
                                   path, facts->flaw)
                       : 0;
}

static void add_unless_empty(cJSON *object, const char *name, const char *text)
{
    json_add_text(object, name, *text ? text : NULL);
}

static void describe_facts(cJSON *chat, const struct template_facts *facts)
{
    cJSON_AddBoolToObject(chat, "tools", *facts->calls != '\0');
    add_unless_empty(chat, "why_no_tools", facts->why_no_calls);
    add_unless_empty(chat, "tool_syntax", facts->calls);
    cJSON_AddBoolToObject(chat, "parallel_tool_calls", facts->parallel_calls);
    cJSON_AddBoolToObject(chat, "reasoning", facts->reasons);
    add_unless_empty(chat, "thinking_switch", facts->thinking_switch);
    cJSON *efforts = cJSON_AddArrayToObject(chat, "efforts");
    for (enum effort effort = 0; effort < EFFORT_COUNT; effort++)
        if (facts->efforts & 1U << effort)
            json_add_text(efforts, NULL, effort_name(effort));
}

cJSON *model_template_describe(const struct model_spec *spec)
{
    if (spec->command || engine_task_of(&spec->options) != ENGINE_TASK_GENERATE)
        return NULL;
    struct buf source = {0};
    struct template_facts facts = {0};
    struct fault fault;
    bool read = model_template_read(spec, true, &source, &facts, &fault) == 0;
    cJSON *chat = cJSON_CreateObject();
    const char *own = uses_ollamas(spec) ? "ollama" : "model";
    const char *origin = *spec->settings->chat_template ? "file" : own;
    json_add_text(chat, "template", read && !source.size_bytes ? "chatml" : origin);
    buf_free(&source);
    if (!read || *facts.error)
        json_add_text(chat, "error", read ? facts.error : fault.message);
    else
        describe_facts(chat, &facts);
    return chat;
}

static int check_setting(const struct model_settings *settings, struct fault *fault)
{
    const char *path = settings->chat_template;
    if (!*path)
        return 0;
    struct buf source = {0};
    struct template_facts facts = {0};
    int result = read_file(path, &source, &facts, fault);
    buf_free(&source);
    if (result == 0 && *facts.error)
        return fault_set(fault, FAULT_BAD_FILE, "chat_template %s: %s", path, facts.error);
    return result;
}

int model_templates_check(const struct config *config, struct fault *fault)
{
    for (size_t i = 0; i < config->section_count; i++)
        if (check_setting(&config->sections[i], fault) < 0)
            return -1;
    return check_setting(&config->defaults, fault);
}

void model_templates_warn(const struct config *config)
{
    struct fault fault;
    if (model_templates_check(config, &fault) < 0)
        log_warn("%s", fault.message);
}
