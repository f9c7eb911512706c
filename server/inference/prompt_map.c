#include "server/inference/prompt_map.h"

#include <string.h>
#include <xxhash.h>

#include "base/account.h"

#define NOWHERE UINT32_MAX

static const char SPACES[] = " \t\r\n";
static const char ESCAPED[] = "\"\\\t\r\n";

enum {
    OPENING_BYTES = 64, /* of a text, by which it is found */
    /* A message that the template leaves out is looked for to the prompt's end. All searches
     * together read the prompt at most this many times, and a false find counts as an opening. */
    SEARCH_PASSES = 32,
    SEARCH_LEAST_BYTES = 1 << 20,
};

struct message_place {
    const char *role;
    struct text_span span;    /* with reasoning and calls; starts NOWHERE if it was not found */
    struct text_span content; /* empty unless all of that was found */
    uint32_t trimmed_bytes;   /* of spaces before it */
    bool has_calls;
};

struct map_search {
    const struct engine_prompt *prompt;
    int64_t budget_bytes;
};

/* The last piece of the client's text that starts before `end`, or NULL. */
static const struct text_span *literal_before(const struct engine_prompt *prompt, uint32_t end)
{
    size_t low = 0, high = prompt->literal_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (prompt->literals[middle].start_bytes < end)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? &prompt->literals[low - 1] : NULL;
}

static size_t trimmed_size(const char *text, size_t size_bytes)
{
    while (size_bytes && strchr(SPACES, text[size_bytes - 1]))
        size_bytes--;
    return size_bytes;
}

/* The size that these bytes have at the start of `rendered`, as they are or as in a JSON string.
 * 0 if it starts otherwise. */
static size_t rendered_size(const char *rendered, const char *text, size_t size_bytes)
{
    if (strncmp(rendered, text, size_bytes) == 0)
        return size_bytes;
    const char *at = rendered;
    for (size_t i = 0; i < size_bytes; i++) {
        if (strchr(ESCAPED, text[i]) && at[0] == '\\' && at[1])
            at += 2;
        else if (*at++ != text[i])
            return 0;
    }
    return (size_t)(at - rendered);
}

/* Where `text` opens a piece of the client's text, or follows one of `openers` in it. */
static uint32_t find_text(struct map_search *search, const char *text, struct text_span within,
                          const char *openers)
{
    const char *all = search->prompt->text;
    size_t opening_bytes = trimmed_size(text, strnlen(text, OPENING_BYTES));
    size_t size_bytes = MIN(opening_bytes, MAX(strcspn(text, ESCAPED), 1));
    for (uint32_t at = within.start_bytes;
         size_bytes && at < within.end_bytes && search->budget_bytes > 0; at++) {
        const char *found = memmem(all + at, within.end_bytes - at, text, size_bytes);
        uint32_t next = found ? (uint32_t)(found - all) : within.end_bytes;
        search->budget_bytes -= next - at + OPENING_BYTES;
        at = next;
        const struct text_span *literal = found ? literal_before(search->prompt, at + 1) : NULL;
        if (literal && literal->end_bytes >= at + size_bytes &&
            (literal->start_bytes == at || strchr(openers, all[at - 1])) &&
            rendered_size(all + at, text, opening_bytes))
            return at;
    }
    return NOWHERE;
}

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, SPACES);
}

static const char *first_name(const cJSON *list)
{
    return json_get_text(json_get(list ? list->child : NULL, "function"), "name");
}

static uint32_t find_content(struct map_search *search, const cJSON *message, struct text_span rest,
                             struct message_place *out)
{
    const char *sent = json_get_text(message, "content");
    const char *text = skip_spaces(sent);
    size_t size_bytes = trimmed_size(text, strlen(text));
    /* Some templates write a tool's result as a JSON string. */
    const char *openers = strcmp(out->role, "tool") == 0 ? "\n\"\\" : "\n";
    uint32_t at = find_text(search, text, rest, text > sent ? SPACES : openers);
    size_t found_bytes =
        at == NOWHERE ? 0 : rendered_size(search->prompt->text + at, text, size_bytes);
    if (found_bytes) {
        out->content = (struct text_span){at, at + (uint32_t)found_bytes};
        out->trimmed_bytes = (uint32_t)(text - sent);
    }
    /* Some keep only its end, after reasoning that a client has left in it. */
    const char *last_line = at == NOWHERE ? memrchr(text, '\n', size_bytes) : NULL;
    return last_line ? find_text(search, skip_spaces(last_line), rest, SPACES) : at;
}

/* Its span then ends with the last byte that is known to be its own. */
static void find_message(struct map_search *search, const cJSON *message, struct text_span rest,
                         struct message_place *out)
{
    *out = (struct message_place){.role = json_get_text(message, "role"),
                                  .has_calls = json_get(message, "tool_calls") != NULL};
    uint32_t at = find_content(search, message, rest, out);
    if (at == NOWHERE)
        at = find_text(search, first_name(json_get(message, "tool_calls")), rest, "\" ");
    rest.end_bytes = MIN(rest.end_bytes, at);
    uint32_t reasoning =
        find_text(search, skip_spaces(json_get_text(message, "reasoning_content")), rest, SPACES);
    uint32_t last = at == NOWHERE ? reasoning : at;
    out->span.start_bytes = MIN(reasoning, at);
    out->span.end_bytes = last == NOWHERE ? 0 : MAX(last + 1, out->content.end_bytes);
}

/* The client's text between two messages is the tools, or else what was not found of the first. */
static void assign_gap(struct map_search *search, struct prompt_map *map, const char *tool_name,
                       struct message_place *before, struct text_span gap)
{
    if (!map->tools.end_bytes && !(before && before->has_calls) &&
        find_text(search, tool_name, gap, "\"") != NOWHERE) {
        map->tools = gap;
        return;
    }
    const struct text_span *literal = literal_before(search->prompt, gap.end_bytes);
    if (before && literal && (before->has_calls || !before->content.end_bytes))
        before->span.end_bytes = MAX(gap.start_bytes, MIN(literal->end_bytes, gap.end_bytes));
}

static void find_all(const struct conversation *conversation, const struct engine_prompt *prompt,
                     struct prompt_map *map)
{
    struct map_search search = {prompt,
                                SEARCH_PASSES * (int64_t)prompt->text_bytes + SEARCH_LEAST_BYTES};
    const char *tool_name = first_name(conversation->tools);
    struct text_span rest = {0, (uint32_t)prompt->text_bytes};
    struct message_place *place = map->messages, *before = NULL;
    for (const cJSON *message = conversation->messages->child; message;
         message = message->next, place++) {
        find_message(&search, message, rest, place);
        if (place->span.start_bytes == NOWHERE) {
            /* The client's text that follows may be this message, in a form that was not known. */
            before = *skip_spaces(json_get_text(message, "content")) ? NULL : before;
            continue;
        }
        assign_gap(&search, map, tool_name, before,
                   (struct text_span){rest.start_bytes, place->span.start_bytes});
        rest.start_bytes = place->span.end_bytes;
        before = place;
    }
    if (search.budget_bytes > 0)
        assign_gap(&search, map, tool_name, before, rest);
    map->known_bytes =
        search.budget_bytes > 0 && rest.start_bytes ? rest.end_bytes : rest.start_bytes;
}

/* A picture's mark is new in each request, so its content stands in for it. */
static void take_prints(const struct engine_prompt *prompt, XXH3_state_t *state,
                        struct prompt_map *map)
{
    XXH3_64bits_reset(state);
    size_t next_media = 0;
    uint32_t at = 0;
    for (int32_t i = 0; i < map->message_count; i++) {
        uint32_t end = map->messages[i].span.end_bytes;
        for (; next_media < prompt->media_count && prompt->media[next_media].mark.start_bytes < end;
             next_media++) {
            const struct engine_media *media = &prompt->media[next_media];
            XXH3_64bits_update(state, prompt->text + at, media->mark.start_bytes - at);
            XXH3_64bits_update(state, media->hash, sizeof media->hash);
            at = media->mark.end_bytes;
        }
        if (!end || end < at)
            continue;
        XXH3_64bits_update(state, prompt->text + at, end - at);
        at = end;
        map->prints[map->print_count++] = (struct prompt_print){end, XXH3_64bits_digest(state)};
    }
}

int prompt_map_make(const struct conversation *conversation, const struct engine_prompt *prompt,
                    struct prompt_map *out, struct fault *fault)
{
    int count = cJSON_GetArraySize(conversation->messages);
    *out = (struct prompt_map){.messages = account_calloc((size_t)count, sizeof *out->messages),
                               .prints = account_calloc((size_t)count, sizeof *out->prints)};
    XXH3_state_t *state = XXH3_createState();
    bool allocated = out->messages && out->prints && state;
    if (allocated) {
        out->message_count = count;
        find_all(conversation, prompt, out);
        take_prints(prompt, state, out);
    }
    XXH3_freeState(state);
    return allocated ? 0 : fault_no_memory(fault);
}

void prompt_map_free(struct prompt_map *map)
{
    account_free(map->messages);
    account_free(map->prints);
}

/* A token may begin with the space before a text. One right after a text is where a longer text
 * went on. */
static bool touches(struct text_span span, uint32_t offset_bytes)
{
    return span.end_bytes && offset_bytes + 1 >= span.start_bytes && offset_bytes <= span.end_bytes;
}

struct prompt_place prompt_map_find(const struct prompt_map *map, uint32_t offset_bytes)
{
    struct prompt_place place = {.message_count = map->message_count, .offset_bytes = -1};
    if (offset_bytes >= map->known_bytes)
        return place;
    int32_t index = 0;
    place.part = PROMPT_PART_TEMPLATE;
    for (int32_t i = 0; i < map->message_count && place.part != PROMPT_PART_MESSAGE; i++) {
        struct text_span span = map->messages[i].span;
        if (touches(span, offset_bytes)) {
            place.part = PROMPT_PART_MESSAGE;
            index = i;
        } else if (span.end_bytes && span.end_bytes < offset_bytes) {
            index = i + 1;
        }
    }
    if (place.part == PROMPT_PART_TEMPLATE && touches(map->tools, offset_bytes))
        place.part = PROMPT_PART_TOOLS;
    if (place.part == PROMPT_PART_TOOLS || index == map->message_count)
        return place;
    const struct message_place *message = &map->messages[index];
    place.message = index + 1;
    if (!message->span.end_bytes)
        place.part = PROMPT_PART_MESSAGE;
    RECORD_TEXT(place.role, message->role);
    if (touches(message->content, offset_bytes))
        place.offset_bytes = (int32_t)(MAX(offset_bytes, message->content.start_bytes) -
                                       message->content.start_bytes + message->trimmed_bytes);
    return place;
}

static bool is_instruction(const struct message_place *message)
{
    return strcmp(message->role, "system") == 0 || strcmp(message->role, "developer") == 0;
}

uint32_t prompt_map_task_end_bytes(const struct prompt_map *map)
{
    int32_t user = map->message_count - 1;
    while (user >= 0 && strcmp(map->messages[user].role, "user") != 0)
        user--;
    if (user < 0 || user == map->message_count - 1)
        return 0;
    uint32_t end_bytes = map->messages[user].span.end_bytes;
    for (int32_t i = user + 1; i < map->message_count && is_instruction(&map->messages[i]); i++)
        end_bytes = MAX(end_bytes, map->messages[i].span.end_bytes);
    return end_bytes;
}
