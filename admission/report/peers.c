/* What hosts that share models show of each other. */
#include "admission/report/report.h"

void report_peer_refusal(cJSON *object, const char *figures)
{
    cJSON *members = cJSON_Parse(figures);
    const cJSON *member;
    cJSON_ArrayForEach (member, members)
        json_attach(object, member->string, cJSON_Duplicate(member, true));
    cJSON_Delete(members);
}

void report_lending(cJSON *object, const struct core *core)
{
    if (!*core->config->lend_address) {
        cJSON_AddNullToObject(object, "lending");
        return;
    }
    cJSON *lending = cJSON_AddObjectToObject(object, "lending");
    json_add_text(lending, "runtime", core->device.rpc_runtime);
    cJSON_AddBoolToObject(lending, "on_gpu", core->device.backend != ENGINE_BACKEND_CPU);
    report_need(cJSON_AddObjectToObject(lending, "base"), core->device.lender);
    struct room offer = core_lending_room(core);
    cJSON *room = cJSON_AddObjectToObject(lending, "room");
    report_need(room, (struct need){offer.device_bytes, offer.host_bytes});
    json_add_int(room, "total_bytes", offer.total_bytes);
    json_add_int(room, "taken_bytes", offer.taken_bytes);
}

void report_shares(cJSON *object, const struct holder *holder)
{
    cJSON *list = cJSON_AddArrayToObject(object, "peers");
    const struct text_list *peers = &holder->run.launched->settings->peers;
    for (size_t i = 0; i < peers->count; i++) {
        cJSON *entry = json_append_object(list);
        json_add_text(entry, "url", peers->items[i]);
        json_add_int(entry, "layers", holder->run.split_step->shares[i].layers);
        report_need(entry, holder->run.split_step->shares[i].total);
    }
}
