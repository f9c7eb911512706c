/* The messages of a request to /api/chat: pictures beside the text, and calls without ids. */
#include <string.h>
#include <strings.h>

#include "server/api/ollama/ollama.h"

enum {
    OPEN_CALLS_MAX = 256 /* of one message; the results of further calls are matched in order */
};

/* The calls of the latest assistant message that have no result yet. */
struct open_calls {
    const cJSON *items[OPEN_CALLS_MAX];
    size_t count;
};

cJSON *ollama_add_message(struct inference *request, const char *role, const char *text,
                          const struct fields *owner)
{
    const cJSON *images = field_array(owner, "images");
    if (!images || !images->child)
        return inference_add_message(request, role, text);
    struct buf joined = {0};
    struct fields image = {images->child, owner->fault, owner, "images", 0, NULL};
    for (; image.object && fields_ok(owner); image.object = image.object->next, image.index++) {
        if (cJSON_IsString(image.object))
            buf_printf(&joined, "%s\n",
                       attachments_add(&request->attachments, &image, strlen("\n")));
        else
            fields_refuse(&image, NULL, "must be a string of base64");
    }
    buf_puts(&joined, text);
    const char *content = inference_keep_text(request, owner, &joined);
    return inference_add_message(request, role, content ? content : "");
}

static const char *read_role(const struct fields *given)
{
    static const char *const ROLES[] = {"system", "developer", "user", "assistant", "tool", NULL};
    const char *word = field_name(given, "role");
    for (const char *const *role = ROLES; *role; role++)
        if (strcasecmp(word, *role) == 0)
            return *role;
    return ROLES[field_choice(given, "role", ROLES, 0)];
}

static void read_calls(const struct fields *given, cJSON *message, struct open_calls *open)
{
    for (struct fields call = fields_first(given, "tool_calls"); call.object; fields_next(&call)) {
        struct fields function = fields_child(&call, field_required(&call, "function"));
        /* Some templates write it, so a random one would defeat the prefix cache. */
        char own_id[CALL_ID_BYTES];
        (void)snprintf(own_id, sizeof own_id, "call_%d_%d", given->index, call.index);
        const char *id = field_string(&call, "id");
        inference_add_call(message, id && *id ? id : own_id, field_name(&function, "name"),
                           field_item(&function, "arguments"));
    }
    const cJSON *calls = json_get(message, "tool_calls");
    open->count = 0;
    for (const cJSON *call = calls ? calls->child : NULL; call && open->count < OPEN_CALLS_MAX;
         call = call->next)
        open->items[open->count++] = call;
}

/* The call with that id, or else the first with that name, or else the first. NULL if none is. */
static const cJSON *take_call(struct open_calls *open, const char *id, const char *name)
{
    if (!open->count)
        return NULL;
    size_t best = 0;
    int best_likeness = 0;
    for (size_t i = 0; i < open->count; i++) {
        const cJSON *call = open->items[i];
        int likeness = name && !strcmp(name, json_get_text(json_get(call, "function"), "name"));
        if (id && !strcmp(id, json_get_text(call, "id")))
            likeness = 2;
        if (likeness > best_likeness) {
            best = i;
            best_likeness = likeness;
        }
    }
    const cJSON *call = open->items[best];
    for (open->count--; best < open->count; best++)
        open->items[best] = open->items[best + 1];
    return call;
}

static void read_message(const struct fields *given, struct inference *request,
                         struct open_calls *open)
{
    const char *role = read_role(given);
    const char *text = field_string(given, "content");
    cJSON *message = ollama_add_message(request, role, text ? text : "", given);
    request->conversation.continue_last = false;
    if (strcmp(role, "assistant") == 0) {
        const char *thinking = field_string(given, "thinking");
        if (thinking && *thinking)
            json_attach(message, "reasoning_content", cJSON_CreateStringReference(thinking));
        read_calls(given, message, open);
        request->conversation.continue_last = open->count == 0;
    } else if (strcmp(role, "tool") == 0) {
        const cJSON *call =
            take_call(open, field_string(given, "tool_call_id"), field_string(given, "tool_name"));
        if (call)
            json_add_text(message, "tool_call_id", json_get_text(call, "id"));
    }
}

void ollama_read_messages(const struct fields *body, struct inference *request)
{
    struct open_calls open = {0};
    for (struct fields given = fields_first(body, "messages"); given.object; fields_next(&given))
        read_message(&given, request, &open);
    if (!request->messages)
        fields_refuse(body, "messages", "must hold at least one message");
}
