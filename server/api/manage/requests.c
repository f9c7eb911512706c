/* /requests: what is under way and what has just ended, as far as the asker's key may know. */
#include "server/api/manage/manage.h"
#include "server/records/records.h"

static void add_optional(cJSON *object, const char *name, const char *text)
{
    json_add_text(object, name, text && *text ? text : NULL);
}

static void add_count(cJSON *object, const char *name, bool known, int64_t value)
{
    if (known)
        json_add_int(object, name, value);
    else
        cJSON_AddNullToObject(object, name);
}

static void add_miss(cJSON *object, const struct record *record)
{
    struct cache_miss miss = record->miss;
    if (record->caller.has_company)
        cache_miss_blur(&miss);
    json_add_text(object, "cause", miss_cause_name(miss.cause));
    json_add_text(object, "explanation", cache_miss_explain(&miss).text);
    json_add_text(object, "part", prompt_part_name(miss.place.part));
    add_count(object, "message", miss.place.message > 0, miss.place.message);
    add_count(object, "messages", miss.place.message_count > 0, miss.place.message_count);
    add_optional(object, "role", miss.place.role);
    add_count(object, "offset_bytes", miss.place.offset_bytes >= 0, miss.place.offset_bytes);
    add_count(object, "shared_tokens", miss.shared_tokens >= 0, miss.shared_tokens);
    cJSON_AddBoolToObject(object, "on_disk", miss.on_disk);
    add_optional(object, "earlier_request", miss.earlier_id);
}

static void add_private(cJSON *object, const struct record *record)
{
    json_add_text(object, "id", record->id);
    json_add_text(object, "path", record->path);
    cJSON *client = cJSON_AddObjectToObject(object, "client");
    json_add_text(client, "address", record->address);
    add_optional(client, "agent", record->agent);
    add_count(client, "key", record->caller.key_number > 0, record->caller.key_number);
    add_optional(object, "detail", record->detail);
    json_add_text(object, "finish", record->finish);
    if (record->miss.cause != MISS_NONE)
        add_miss(cJSON_AddObjectToObject(object, "cache_miss"), record);
    else
        cJSON_AddNullToObject(object, "cache_miss");
}

static void add_times(cJSON *object, const struct record *record)
{
    struct record_times times = record_times(record);
    cJSON_AddNumberToObject(object, "total_ms", times.total_ms);
    cJSON_AddNumberToObject(object, "queue_ms", times.queue_ms);
    cJSON_AddNumberToObject(object, "room_ms", times.room_ms);
    cJSON_AddNumberToObject(object, "slot_ms", times.slot_ms);
    cJSON_AddNumberToObject(object, "load_ms", times.load_ms);
    cJSON_AddNumberToObject(object, "prompt_ms", times.prompt_ms);
    cJSON_AddNumberToObject(object, "predicted_ms", times.predicted_ms);
    cJSON_AddNumberToObject(object, "external_ms", times.external_ms);
    cJSON_AddNumberToObject(object, "send_ms", times.send_ms);
    cJSON_AddNumberToObject(object, "prompt_per_second", times.prompt_per_second);
    cJSON_AddNumberToObject(object, "predicted_per_second", times.predicted_per_second);
}

/* Of another key's request, only the kinds of figure that /budget and /metrics show too. */
static void add_record(cJSON *object, const struct record *record, const struct caller *asker)
{
    bool own = !asker->key_number || asker->key_hash == record->caller.key_hash;
    cJSON_AddBoolToObject(object, "own", own);
    cJSON_AddNumberToObject(object, "time", (double)record->unix_ms / 1000);
    json_add_text(object, "method", own || record->route ? record->method : NULL);
    json_add_text(object, "route", record->route);
    add_optional(object, "model", own || record->model_found ? record->model : NULL);
    json_add_text(object, "state", record_state(record));
    add_count(object, "status", record->status > 0, record->status);
    add_optional(object, "cause", record->cause);
    json_add_int(object, "prompt_tokens", record->prompt_tokens);
    json_add_int(object, "cached_tokens", record->cached_tokens);
    json_add_int(object, "prefilled_tokens", record->prefilled_tokens);
    json_add_int(object, "generated_tokens", record->generated_tokens);
    add_times(cJSON_AddObjectToObject(object, "timings"), record);
    if (own)
        add_private(object, record);
}

static void add_list(cJSON *list, const struct buf *records, const struct caller *asker)
{
    const struct record *all = (const void *)records->data;
    for (size_t i = 0; i < records->size_bytes / sizeof *all; i++)
        add_record(json_append_object(list), &all[i], asker);
}

void handle_requests(struct exchange *exchange)
{
    int64_t count = RECORDS_RECENT_MAX;
    if (!read_query_number(exchange, "recent", 0, RECORDS_RECENT_MAX, &count))
        return;
    struct buf running = {0}, recent = {0};
    records_copy(&running, &recent, (size_t)count);
    cJSON *body = running.failed || recent.failed ? NULL : cJSON_CreateObject();
    add_list(cJSON_AddArrayToObject(body, "running"), &running, &exchange->record->caller);
    add_list(cJSON_AddArrayToObject(body, "recent"), &recent, &exchange->record->caller);
    buf_free(&running);
    buf_free(&recent);
    exchange_send_json(exchange, 200, body);
}
