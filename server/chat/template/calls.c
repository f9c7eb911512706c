#include "server/chat/template/calls.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum {
    SHORT_ID_BYTES = 9,
    MATCH_DISTANCE_MAX =
        256, /* how far out of order a result may be, which keeps matching linear */
};

/* Results leave `items` as they are matched; all before `first` have. */
struct waiting {
    const cJSON **items;
    size_t first, count, left;
    const cJSON *notes;
    size_t note_count;
};

static const char *call_field(const cJSON *call, const char *name)
{
    return json_get_text(json_get(call, "function"), name);
}

static void add_id(struct turns *turns, cJSON *parent, const char *name, const cJSON *call)
{
    static const char alphabet[] = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    const char *id = json_get_text(call, "id");
    if (!(turns->quirks & QUIRK_SHORT_IDS) ||
        (strspn(id, alphabet) == SHORT_ID_BYTES && !id[SHORT_ID_BYTES])) {
        tree_borrow_text(turns->tree, parent, name, id);
        return;
    }
    char brief[SHORT_ID_BYTES + 1] = "";
    uint64_t hash = XXH3_64bits(id, strlen(id));
    for (size_t i = 0; i < SHORT_ID_BYTES; i++, hash /= sizeof alphabet - 1)
        brief[i] = alphabet[hash % (sizeof alphabet - 1)];
    tree_put(turns->tree, parent, name, cJSON_CreateString(brief));
}

static cJSON *parse_arguments(struct tree *tree, const char *text)
{
    struct buf mended = {0};
    buf_puts(&mended, text);
    json_mend_escapes(mended.data, mended.size_bytes);
    struct fault fault;
    cJSON *parsed = json_parse(buf_text(&mended), mended.size_bytes, &fault);
    tree->failed |= mended.failed || (!parsed && fault.kind == FAULT_NO_MEMORY);
    buf_free(&mended);
    return parsed;
}

/* Text that is no JSON object, such as a call that was cut short, becomes the one argument. */
static void add_arguments(struct turns *turns, cJSON *function, const char *text)
{
    if (!*text)
        text = "{}";
    if (turns->quirks & QUIRK_STRING_ARGUMENTS) {
        tree_borrow_text(turns->tree, function, "arguments", text);
        return;
    }
    cJSON *parsed = parse_arguments(turns->tree, text);
    if (!cJSON_IsObject(parsed)) {
        cJSON_Delete(parsed);
        parsed = cJSON_CreateObject();
        tree_borrow_text(turns->tree, parsed, "arguments", text);
    }
    tree_put(turns->tree, function, "arguments", parsed);
}

static void add_call(struct turns *turns, cJSON *list, const cJSON *call)
{
    cJSON *entry = tree_put(turns->tree, list, NULL, cJSON_CreateObject());
    add_id(turns, entry, "id", call);
    tree_borrow_word(turns->tree, entry, "type", "function");
    cJSON *function = tree_put(turns->tree, entry, "function", cJSON_CreateObject());
    tree_borrow_text(turns->tree, function, "name", call_field(call, "name"));
    add_arguments(turns, function, call_field(call, "arguments"));
}

/* A result without an id answers the first call that asks. */
static const cJSON *take_result(struct waiting *waiting, const cJSON *call)
{
    while (waiting->first < waiting->count && !waiting->items[waiting->first])
        waiting->first++;
    const char *wanted = json_get_text(call, "id");
    for (size_t i = waiting->first; i < MIN(waiting->count, waiting->first + MATCH_DISTANCE_MAX);
         i++) {
        const cJSON *result = waiting->items[i];
        const char *id = json_get_text(result, "tool_call_id");
        if (result && (!*id || strcmp(id, wanted) == 0)) {
            waiting->items[i] = NULL;
            waiting->left--;
            return result;
        }
    }
    return NULL;
}

/* Does nothing before the last result. */
static void add_notes(struct turns *turns, struct waiting *waiting)
{
    for (; !waiting->left && waiting->note_count; waiting->note_count--) {
        passage_add(&turns->content, json_get_string(waiting->notes, "content"));
        waiting->notes = waiting->notes->next;
    }
}

/* One message with the calls from `first` up to `end`, then their results in the same order. */
static void add_round(struct turns *turns, const cJSON *first, const cJSON *end,
                      struct waiting *waiting)
{
    turns_begin(turns, ROLE_ASSISTANT, NULL);
    cJSON *list = turns_end_with_calls(turns);
    for (const cJSON *call = first; call && call != end; call = call->next) {
        add_call(turns, list, call);
        const cJSON *result = take_result(waiting, call);
        if (!result)
            continue;
        passage_add(&turns->content, json_get_string(result, "content"));
        add_notes(turns, waiting);
        cJSON *message = turns_add_result(turns);
        add_id(turns, message, "tool_call_id", call);
        tree_borrow_text(turns->tree, message, "name", call_field(call, "name"));
    }
}

void calls_add(struct turns *turns, const cJSON *calls, const cJSON *results, size_t result_count,
               size_t note_count)
{
    struct waiting waiting = {.items = calloc(result_count + 1, sizeof(cJSON *)),
                              .count = result_count,
                              .left = result_count,
                              .note_count = note_count};
    if (!waiting.items) {
        turns->tree->failed = true;
        return;
    }
    for (size_t i = 0; i < result_count; i++, results = results->next)
        waiting.items[i] = results;
    waiting.notes = results;

    for (const cJSON *call = calls ? calls->child : NULL, *next; call; call = next) {
        next = turns->quirks & (QUIRK_CALLS_AS_TEXT | QUIRK_SINGLE_CALLS) ? call->next : NULL;
        if (turns->quirks & QUIRK_CALLS_AS_TEXT)
            buf_printf(passage_open(&turns->content), "Tool call: %s(%s)", call_field(call, "name"),
                       call_field(call, "arguments"));
        else
            add_round(turns, call, next, &waiting);
    }

    bool begun = false;
    for (size_t i = 0; i < result_count; i++) {
        if (!waiting.items[i])
            continue;
        if (!begun)
            turns_begin(turns, ROLE_USER, NULL);
        begun = true;
        buf_printf(passage_open(&turns->content), "Tool result:\n%s",
                   json_get_text(waiting.items[i], "content"));
    }
    waiting.left = 0;
    add_notes(turns, &waiting);
    free(waiting.items);
}
