/* Free text around calls. Each format has its own way to tell where a call starts. */
#include <stdlib.h>
#include <string.h>
#include <unistr.h>

#include "server/chat/reply/grammar.h"

/* Llama writes this before a call, although its template does not. */
static const char python_tag[] = "<|python_tag|>";

/* Anywhere, by a trigger. One between quotes is only mentioned. */
static int triggered_rule(struct grammar_builder *builder, struct calls_rules calls)
{
    const struct syntax *syntax = builder->syntax;
    struct gbnf *gbnf = &builder->gbnf;
    struct buf body = {0};
    for (size_t i = 0; i < syntax->trigger_count; i++) {
        gbnf_or(&body);
        gbnf_literal(&body, syntax->triggers[i], strlen(syntax->triggers[i]));
    }
    int trigger = gbnf_rule(gbnf, &body);
    int plain = gbnf_text_without(gbnf, syntax->triggers, syntax->trigger_count);
    int text = gbnf_rulef(gbnf, "r%d ([`\"] r%d [`\"] r%d)*", plain, trigger, plain);
    if (!calls.repeats)
        return gbnf_rulef(gbnf, "r%d r%d?", text, calls.last);
    if (calls.last == calls.whole)
        return gbnf_rulef(gbnf, "r%d (r%d r%d)*", text, calls.whole, text);
    return gbnf_rulef(gbnf, "r%d (r%d r%d)* r%d?", text, calls.whole, text, calls.last);
}

/* By the header of each message in the turn. */
static int messages_rule(struct grammar_builder *builder, struct calls_rules calls)
{
    const struct reading *reading = &builder->rules->reading;
    const struct reasoning_format *format = reading->reasoning;
    struct gbnf *gbnf = &builder->gbnf;
    const char *headers[] = {format->open, format->answer_open, format->noise[0], format->noise[1]};
    struct buf body = {0};
    for (size_t i = 0; i < COUNT_OF(headers) && headers[i]; i++)
        gbnf_or_rule(&body, marker_rule(builder, headers[i], NULL));
    int header = gbnf_rule(gbnf, &body);
    int message = gbnf_reserve(gbnf, 1);
    int rest = gbnf_rulef(gbnf, "r%d (r%d r%d)?", gbnf_text_without(gbnf, &format->next_message, 1),
                          marker_rule(builder, format->next_message, NULL), message);
    buf_printf(&body, "r%d (r%d | r%d r%d)", builder->gap, calls.last, header, rest);
    gbnf_define(gbnf, message, &body);
    return reading->reasoning_open || reading->continues ? rest : message;
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* The rest of a text that has followed the sorted `starts` for `depth` bytes, and is not to follow
 * any to its end. */
static int avoiding_rule(struct gbnf *gbnf, const char *const *starts, size_t count, size_t depth)
{
    if (!starts[0][depth])
        return GBNF_NEVER;
    struct buf body = {0}, taken = {0};
    for (size_t first = 0, end = 0; first < count; first = end) {
        const char *at = starts[first] + depth;
        ucs4_t character = 0;
        size_t size_bytes = (size_t)u8_mbtouc(&character, (const uint8_t *)at, strlen(at));
        while (end < count && strncmp(starts[end] + depth, at, size_bytes) == 0)
            end++;
        gbnf_range(&taken, character, character);
        int rest = avoiding_rule(gbnf, starts + first, end - first, depth + size_bytes);
        if (rest == GBNF_NEVER)
            continue;
        gbnf_literal(&body, at, size_bytes);
        buf_printf(&body, "r%d | ", rest);
    }
    buf_printf(&body, "[^\\x00%s] r%d | \"\"", buf_text(&taken), gbnf_rulef(gbnf, "[^\\x00]*"));
    body.failed |= taken.failed;
    buf_free(&taken);
    return gbnf_rule(gbnf, &body);
}

/* The first head up to the byte after the name. For a strict tool its first bracket is enough, so
 * that no other spelling escapes the schema. */
static const char *call_start(struct grammar_builder *builder, const cJSON *function,
                              struct arena *arena)
{
    const char *head = builder->syntax->first_call.heads[0],
               *name = json_get_text(function, "name");
    if (!head || !marker_holds_name(head, name) ||
        strcspn(head, MARKER_SKIP) < marker_lead_bytes(head))
        return python_tag;
    size_t lead_bytes = marker_lead_bytes(head);
    const char *after = head + lead_bytes + 1;
    after += *after == MARKER_UNTIL[0];
    struct buf start = {0};
    if (lead_bytes > 0 && tool_is_strict(function))
        buf_putc(&start, *head);
    else
        buf_printf(&start, "%.*s%s%.*s", (int)lead_bytes, head, name, !(*after & 0x80), after);
    const char *kept = start.failed ? NULL : arena_text(arena, start.data);
    buf_free(&start);
    builder->gbnf.no_memory |= !kept;
    return kept ? kept : python_tag;
}

/* Only at the start, and by a tool's name, since an answer may be other JSON. */
static int unmarked_rule(struct grammar_builder *builder, struct calls_rules calls)
{
    const struct reply_rules *rules = builder->rules;
    const char *fixed[] = {" ", "\n", python_tag, rules->reasoning.open};
    size_t count = COUNT_OF(fixed) - !rules->reasoning_allowed;
    struct arena arena = {0};
    const char **starts = (const char **)arena_take(
        &arena, sizeof fixed + (size_t)cJSON_GetArraySize(rules->reading.tools) * sizeof *starts);
    builder->gbnf.no_memory |= !starts;
    if (!starts)
        return GBNF_NEVER;
    memcpy((void *)starts, (const void *)fixed, sizeof fixed);
    const cJSON *tool = NULL;
    cJSON_ArrayForEach (tool, rules->reading.tools)
        starts[count++] = call_start(builder, json_get(tool, "function"), &arena);
    qsort((void *)starts, count, sizeof *starts, by_text);
    int text = avoiding_rule(&builder->gbnf, starts, count, 0);
    arena_free(&arena);
    return gbnf_rulef(&builder->gbnf, "r%d (\"%s\"? r%d | r%d)", builder->gap, python_tag,
                      calls.last, text);
}

bool text_has_messages(const struct grammar_builder *builder)
{
    const struct reasoning_format *format = &builder->rules->reasoning;
    return *format->next_message && *format->answer_open;
}

int text_or_calls_rule(struct grammar_builder *builder, struct calls_rules calls)
{
    if (text_has_messages(builder))
        return messages_rule(builder, calls);
    return builder->syntax->trigger_count > 0 ? triggered_rule(builder, calls)
                                              : unmarked_rule(builder, calls);
}
