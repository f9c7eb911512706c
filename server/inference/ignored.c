#include "server/inference/ignored.h"

#include <ctype.h>
#include <stdatomic.h>
#include <string.h>
#include <xxhash.h>

#include "base/log.h"

enum {
    NAME_MAX_BYTES = 80,
    LOGGED_MAX = 256,
};

/* Labels, and hints about storage and speed. */
static const char *const HARMLESS[] = {
    "cache_control",
    "cache_prompt",
    "client_metadata",
    "id_slot",
    "keep_alive",
    "metadata",
    "name",
    "prediction",
    "prompt_cache_key",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "store",
    "stream_options",
    "type",
    "user",
};

static bool holds(const struct item_set *set, const cJSON *item)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->items[i] == item)
            return true;
    return false;
}

static void put(struct item_set *set, const cJSON *item)
{
    if (item && set->count < COUNT_OF(set->items) && !holds(set, item))
        set->items[set->count++] = item;
}

void ignored_note_read(struct ignored *ignored, const cJSON *object, const cJSON *member)
{
    put(&ignored->opened, object);
    put(&ignored->read, member);
}

void ignored_add(struct ignored *ignored, const char *name)
{
    static const char MORE[] = ", ...";
    size_t used_bytes = strlen(ignored->names), name_bytes = strnlen(name, NAME_MAX_BYTES);
    char *end = ignored->names + used_bytes;
    if (strstr(ignored->names, MORE))
        return;
    if (used_bytes + strlen(", ") + name_bytes + sizeof MORE > sizeof ignored->names) {
        memcpy(end, MORE, sizeof MORE);
        return;
    }
    end = stpcpy(end, used_bytes ? ", " : "");
    for (size_t i = 0; i < name_bytes; i++)
        end[i] = isalnum((unsigned char)name[i]) || strchr("_-.[]", name[i]) ? name[i] : '?';
    end[name_bytes] = '\0';
}

void ignored_note_wish(struct ignored *ignored, const char *parent, const char *name,
                       enum ability needs)
{
    if (ignored->wish_count == COUNT_OF(ignored->wishes))
        return;
    struct model_wish *wish = &ignored->wishes[ignored->wish_count++];
    (void)snprintf(wish->name, sizeof wish->name, "%s%s%s", parent ? parent : "", parent ? "." : "",
                   name);
    wish->needs = needs;
}

void ignored_add_unmet(struct ignored *ignored, unsigned abilities)
{
    for (size_t i = 0; i < ignored->wish_count; i++)
        if (!(abilities & ignored->wishes[i].needs))
            ignored_add(ignored, ignored->wishes[i].name);
    ignored->wish_count = 0;
}

static bool is_harmless(const cJSON *member)
{
    for (size_t i = 0; i < COUNT_OF(HARMLESS); i++)
        if (strcmp(member->string, HARMLESS[i]) == 0)
            return true;
    if (cJSON_IsArray(member) || cJSON_IsObject(member))
        return !member->child;
    return cJSON_IsNull(member) || (cJSON_IsString(member) && !*member->valuestring);
}

static void add_members(struct ignored *ignored, const cJSON *object, const char *path)
{
    for (const cJSON *member = object->child; member; member = member->next) {
        bool read = holds(&ignored->read, member);
        if (is_harmless(member) || (read && !holds(&ignored->opened, member)))
            continue;
        char name[2 * NAME_MAX_BYTES + 2];
        (void)snprintf(name, sizeof name, "%.*s%s%.*s", NAME_MAX_BYTES, path, *path ? "." : "",
                       NAME_MAX_BYTES, member->string);
        if (read)
            add_members(ignored, member, name);
        else
            ignored_add(ignored, name);
    }
}

void ignored_add_unread(struct ignored *ignored, const cJSON *body)
{
    add_members(ignored, body, "");
}

/* A client sends the same fields with every request. */
static bool is_news(const char *model, const char *names)
{
    static _Atomic uint64_t logged[LOGGED_MAX];
    uint64_t hash = XXH3_64bits_withSeed(names, strlen(names), XXH3_64bits(model, strlen(model)));
    return atomic_exchange(&logged[hash % LOGGED_MAX], hash) != hash;
}

void ignored_report(const struct ignored *ignored, struct exchange *exchange, const char *model,
                    const char *reason)
{
    if (!*ignored->names)
        return;
    reason = *ignored->reason ? ignored->reason : reason;
    COPY_TEXT(exchange->ignored, ignored->names);
    if (is_news(model, ignored->names))
        log_info("left out of a request to '%s': %s%s%s", model, ignored->names, reason ? "; " : "",
                 reason ? reason : "");
}
