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

void report_lending(cJSON *object, const struct admission_snapshot *snapshot)
{
    if (!snapshot->lends) {
        cJSON_AddNullToObject(object, "lending");
        return;
    }
    cJSON *lending = cJSON_AddObjectToObject(object, "lending");
    json_add_text(lending, "runtime", snapshot->device->rpc_runtime);
    cJSON_AddBoolToObject(lending, "on_gpu", snapshot->device->backend != ENGINE_BACKEND_CPU);
    need_add_to_json(cJSON_AddObjectToObject(lending, "base"), snapshot->device->lender);
    struct room offer = snapshot->lending_room;
    cJSON *room = cJSON_AddObjectToObject(lending, "room");
    need_add_to_json(room, (struct need){offer.device_bytes, offer.host_bytes});
    json_add_int(room, "total_bytes", offer.total_bytes);
    json_add_int(room, "taken_bytes", offer.taken_bytes);
}

void report_shares(cJSON *object, const struct engine_status *engine)
{
    cJSON *list = cJSON_AddArrayToObject(object, "peers");
    for (size_t i = 0; i < engine->peer_count; i++) {
        cJSON *entry = json_append_object(list);
        json_add_text(entry, "url", engine->peers[i].url);
        json_add_int(entry, "layers", engine->peers[i].layers);
        need_add_to_json(entry, engine->peers[i].need);
    }
}
