#include "server/inference/model_list.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "server/inference/ticket_wait.h"

/* Most external engines chat, but a client that takes the first model should get a sure one. */
static int place_of(const struct model_spec *spec)
{
    if (settings_declare_need(spec->settings))
        return 1;
    enum engine_task task = engine_task_of(&spec->options);
    return task == ENGINE_TASK_GENERATE ? 0 : 2 + (task == ENGINE_TASK_RERANK);
}

static int compare_entries(const void *left, const void *right)
{
    const struct catalog_entry *one = left, *other = right;
    int order = place_of(one->spec) - place_of(other->spec);
    return order ? order : strcasecmp(one->id, other->id);
}

int model_list_take_states(struct exchange *exchange, struct model_list *out, struct fault *fault)
{
    const struct admission_request request = {.kind = REQUEST_MODELS};
    out->ticket = ticket_open(exchange_setup(exchange)->admission, &request, fault);
    if (!out->ticket)
        return -1;
    enum ticket_state state = await_ticket(exchange, out->ticket);
    if (state == TICKET_DONE)
        return 0;
    return state == TICKET_FAILED ? fault_no_memory(fault)
                                  : fault_set(fault, FAULT_CANCELLED, "the client left");
}

int model_list_take(struct exchange *exchange, struct model_list *out, struct fault *fault)
{
    size_t count = 0;
    if (catalog_list(exchange_setup(exchange)->catalog, &out->entries, &count, fault) < 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        struct model_spec *spec = out->entries[i].spec;
        if (spec && spec->settings->listed)
            out->entries[out->count++] = out->entries[i];
        else
            catalog_entry_release(&out->entries[i]);
    }
    qsort(out->entries, out->count, sizeof *out->entries, compare_entries);
    return model_list_take_states(exchange, out, fault);
}

void model_list_free(struct model_list *list)
{
    catalog_list_free(list->entries, list->count);
    ticket_close(list->ticket);
    *list = (struct model_list){0};
}

const struct model_status *model_list_status(const struct model_list *list,
                                             const struct model_spec *spec)
{
    static const struct model_status unasked = {.id = "", .state = MODEL_STATE_UNLOADED};
    const struct admission_snapshot *snapshot = ticket_snapshot(list->ticket);
    for (size_t i = snapshot->model_count; i-- > 0;) /* the newest version is last */
        if (strcmp(snapshot->models[i].id, spec->id) == 0)
            return &snapshot->models[i];
    return &unasked;
}

const char *model_kind(const struct model_spec *spec)
{
    return settings_declare_need(spec->settings) ? "external"
                                                 : model_kind_name(engine_task_of(&spec->options));
}

cJSON *model_capabilities(const struct model_spec *spec, const cJSON *chat)
{
    const struct model_info *info = &spec->info;
    enum engine_task task = engine_task_of(&spec->options);
    bool is_known = !settings_declare_need(spec->settings);
    bool generates = is_known && task == ENGINE_TASK_GENERATE;
    const struct {
        const char *name;
        bool has;
    } all[] = {
        {"completion", generates},
        {"tools", cJSON_IsTrue(json_get(chat, "tools"))},
        {"thinking", cJSON_IsTrue(json_get(chat, "reasoning"))},
        {"insert", generates && model_info_fills_gaps(info)},
        {"vision", info->modalities & MODALITY_IMAGE},
        {"audio", info->modalities & MODALITY_AUDIO},
        {"embedding", is_known && task == ENGINE_TASK_EMBED},
        {"rerank", is_known && task == ENGINE_TASK_RERANK},
    };
    cJSON *list = cJSON_CreateArray();
    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (all[i].has)
            json_add_text(list, NULL, all[i].name);
    return list;
}
