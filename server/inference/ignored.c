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

/* What an earlier answer carried beside its text, and that clients send back with it; and hints
 * about how to read or deliver a part. Only inside arrays. */
static const char *const HARMLESS_IN_ELEMENTS[] = {
    "annotations",
    "call_id",
    "caller",
    "citations",
    "defer_loading",
    "eager_input_streaming",
    "encrypted_content",
    "execution",
    "extra_content",
    "id",
    "index",
    "logprobs",
    "parsed",
    "parsed_arguments",
    "phase",
    "provider_specific_fields",
    "role",
    "signature",
    "status",
    "timestamp",
    "tool_name",
};

/* In an item's `type`, where cJSON keeps flags of its own in the bits below. */
enum {
    MARK_READ = 1 << 16,
    MARK_OPENED = 1 << 17, /* an object that was asked for a member */
    MARK_WHOLE = 1 << 18,
};

static void mark(const cJSON *item, int flag)
{
    if (item)
        ((cJSON *)item)->type |= flag;
}

void ignored_note_read(const cJSON *object, const cJSON *member)
{
    mark(object, MARK_OPENED);
    mark(member, MARK_READ);
}

void ignored_note_whole(const cJSON *object)
{
    mark(object, MARK_WHOLE);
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

static bool is_among(const char *name, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (*name == *names[i] && strcmp(name, names[i]) == 0)
            return true;
    return false;
}

static bool is_harmless(const cJSON *member, bool in_element)
{
    if (is_among(member->string, HARMLESS, COUNT_OF(HARMLESS)))
        return true;
    if (in_element && (cJSON_IsFalse(member) || is_among(member->string, HARMLESS_IN_ELEMENTS,
                                                         COUNT_OF(HARMLESS_IN_ELEMENTS))))
        return true;
    if (cJSON_IsArray(member) || cJSON_IsObject(member))
        return !member->child;
    return cJSON_IsNull(member) || (cJSON_IsString(member) && !*member->valuestring);
}

/* The way from the body to a member or an element. */
struct member_path {
    const struct member_path *parent;
    const char *name; /* NULL for an element */
    int index;
};

struct unread_search {
    struct ignored *ignored;
    uint64_t named[EXCHANGE_IGNORED_BYTES / 2]; /* more than fit in the header */
    size_t named_count;
};

/* The same for all the elements of an array. */
static uint64_t hash_of(const struct member_path *path)
{
    uint64_t hash = 0;
    for (; path; path = path->parent)
        if (path->name)
            hash = XXH3_64bits_withSeed(path->name, strlen(path->name), hash);
    return hash;
}

static void write_path(const struct member_path *path, char out[NAME_MAX_BYTES + 1])
{
    if (path->parent)
        write_path(path->parent, out);
    size_t used_bytes = strlen(out), room_bytes = NAME_MAX_BYTES + 1 - used_bytes;
    if (path->name)
        (void)snprintf(out + used_bytes, room_bytes, "%s%.*s", path->parent ? "." : "",
                       NAME_MAX_BYTES, path->name);
    else
        (void)snprintf(out + used_bytes, room_bytes, "[%d]", path->index);
}

static void add_once(struct unread_search *search, const struct member_path *path)
{
    uint64_t hash = hash_of(path);
    for (size_t i = 0; i < search->named_count; i++)
        if (search->named[i] == hash)
            return;
    search->named[search->named_count++] = hash;
    char name[NAME_MAX_BYTES + 1] = "";
    write_path(path, name);
    ignored_add(search->ignored, name);
}

/* An object that no parser has opened was taken as it is, like a schema. */
static void add_within(struct unread_search *search, const cJSON *item,
                       const struct member_path *path, bool in_element)
{
    bool is_array = cJSON_IsArray(item);
    if (!is_array && (item->type & (MARK_OPENED | MARK_WHOLE)) != MARK_OPENED)
        return;
    struct member_path inner = {.parent = path};
    for (const cJSON *child = item->child; child && search->named_count < COUNT_OF(search->named);
         child = child->next, inner.index++) {
        inner.name = child->string;
        if (is_array)
            add_within(search, child, &inner, true);
        else if (is_harmless(child, in_element))
            continue;
        else if (child->type & MARK_READ)
            add_within(search, child, &inner, in_element);
        else
            add_once(search, &inner);
    }
}

void ignored_add_unread(struct ignored *ignored, const cJSON *body)
{
    add_within(&(struct unread_search){.ignored = ignored}, body, NULL, false);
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
