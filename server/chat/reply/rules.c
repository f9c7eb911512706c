#include "server/chat/reply/rules.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "server/chat/reply/marker.h"

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

static bool ends_with(const char *text, const char *marker)
{
    size_t end = strlen(text);
    size_t marker_bytes = strlen(marker);
    while (end > 0 && marker_is_space(text[end - 1]))
        end--;
    return end >= marker_bytes && memcmp(text + end - marker_bytes, marker, marker_bytes) == 0;
}

/* The text that the answer continues, or "". */
static const char *continued_text(const struct conversation *conversation)
{
    if (!conversation->continue_last)
        return "";
    int last = cJSON_GetArraySize(conversation->messages) - 1;
    return or_empty(json_get_string(cJSON_GetArrayItem(conversation->messages, last), "content"));
}

static void place_reasoning(struct reply_rules *rules, const char *source, const char *prompt)
{
    const struct reasoning_format *format = reasoning_format_find(source);
    const char *continued = continued_text(rules->conversation);
    const char *opened = strstr(continued, format->open);
    rules->reasoning = format;
    rules->reasoning_open =
        ends_with(prompt, format->open) || (opened && !strstr(opened, format->close));
    rules->reasoning_allowed =
        strstr(source, format->sign) && !*continued && !ends_with(prompt, format->close);
}

static void note_marker(struct reply_rules *rules, const char *marker)
{
    if (marker)
        rules->starts_marker[(unsigned char)marker[strspn(marker, MARKER_SPACE)]] = true;
}

static void spell_starts(const struct call_format *format, const char *before,
                         struct call_starts *out)
{
    for (size_t i = 0; i < FORMAT_HEADS_MAX && format->heads[i]; i++)
        (void)snprintf(out->heads[i], sizeof out->heads[i], "%s%s", before, format->heads[i]);
    if (format->envelope)
        (void)snprintf(out->envelope, sizeof out->envelope, "%.*s",
                       (int)strcspn(out->heads[0], "{") + 1, out->heads[0]);
}

static int choose_calls(struct reply_rules *rules, const char *source, struct fault *fault)
{
    if (!rules->conversation->tools || rules->conversation->tool_choice == TOOL_CHOICE_NONE)
        return 0;
    const struct call_format *format = call_format_find(source);
    if (!format)
        return fault_invalid(fault, "tools",
                             "this model does not support tools: its chat template has no "
                             "tool-call format that roomd knows. Send the request without tools, "
                             "or set `chat_template` in the model's settings to a template file "
                             "that has one");
    rules->calls = format;
    spell_starts(format, or_empty(format->section_open), &rules->first_call);
    spell_starts(format, "", &rules->next_call);
    for (size_t i = 0; i < FORMAT_HEADS_MAX; i++)
        note_marker(rules, rules->first_call.heads[i]);
    const char *tail = or_empty(format->tail);
    tail += strspn(tail, MARKER_SPACE);
    (void)snprintf(rules->tail_start, sizeof rules->tail_start, "%.*s", (int)strcspn(tail, "\n"),
                   tail);
    return 0;
}

/* The size of the control token at `text`, or 0: <|name|>, <|name>, <name|>, <｜name｜>, or in
 * Mistral's templates [NAME]. */
static size_t control_size(const char *text, bool bracketed)
{
    if (*text == '[' && bracketed) {
        size_t inner = strspn(text + 1, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_/");
        return inner >= 4 && text[inner + 1] == ']' ? inner + 2 : 0;
    }
    if (*text != '<')
        return 0;
    size_t inner = strcspn(text + 1, "<>'\"\\" MARKER_SPACE);
    bool barred = text[1] == '|' || text[inner] == '|' || text_starts_with(text + 1, "｜");
    return inner >= 3 && barred && text[inner + 1] == '>' ? inner + 2 : 0;
}

/* A call's own markers stay, so that a broken call reaches the client whole, as text. */
static bool keeps_control(const struct reply_rules *rules, const char *control)
{
    const struct call_format *format = rules->calls;
    if (!format || rules->reasoning->next_message)
        return false;
    return strstr(rules->first_call.heads[0], control) || strstr(or_empty(format->tail), control) ||
           strstr(or_empty(format->section_close), control);
}

static void add_control(struct reply_rules *rules, const char *text, size_t size_bytes)
{
    if (size_bytes >= RULES_CONTROL_MAX_BYTES || rules->control_count == RULES_CONTROLS_MAX)
        return;
    char *control = rules->controls[rules->control_count];
    (void)snprintf(control, RULES_CONTROL_MAX_BYTES, "%.*s", (int)size_bytes, text);
    for (size_t i = 0; i < rules->control_count; i++)
        if (strcmp(rules->controls[i], control) == 0)
            return;
    if (keeps_control(rules, control))
        return;
    note_marker(rules, control);
    rules->control_count++;
}

static void collect_controls(struct reply_rules *rules, const char *source)
{
    /* Models write these although their templates may not. */
    static const char *const unlisted[] = {"<|python_tag|>", "<|constrain|>"};
    for (size_t i = 0; i < COUNT_OF(unlisted); i++)
        add_control(rules, unlisted[i], strlen(unlisted[i]));
    bool bracketed = strstr(source, "[INST]") != NULL;
    for (const char *at = strpbrk(source, "<["); at; at = strpbrk(at + 1, "<[")) {
        size_t size_bytes = control_size(at, bracketed);
        if (size_bytes > 0)
            add_control(rules, at, size_bytes);
    }
}

static void note_reasoning_markers(struct reply_rules *rules)
{
    const struct reasoning_format *format = rules->reasoning;
    const char *markers[] = {format->open, format->close, format->next_message, format->answer_open,
                             format->answer_close};
    for (size_t i = 0; i < COUNT_OF(markers); i++)
        note_marker(rules, markers[i]);
    for (size_t i = 0; i < FORMAT_NOISE_MAX; i++)
        note_marker(rules, format->noise[i]);
}

struct reply_rules *reply_rules_create(const char *template_source, const char *prompt,
                                       const struct conversation *conversation, struct fault *fault)
{
    if (conversation->format != ANSWER_TEXT && *continued_text(conversation)) {
        fault_invalid(fault, "response_format",
                      "a JSON answer cannot continue an assistant message: end the conversation "
                      "with a user message, or leave out the response format");
        return NULL;
    }
    struct reply_rules *rules = calloc(1, sizeof *rules);
    if (!rules) {
        fault_no_memory(fault);
        return NULL;
    }
    rules->conversation = conversation;
    place_reasoning(rules, template_source, prompt);
    note_reasoning_markers(rules);
    if (choose_calls(rules, template_source, fault) < 0 || rules_build_grammar(rules, fault) < 0) {
        reply_rules_free(rules);
        return NULL;
    }
    /* A grammar counts a control token as its text, so hiding one could break the answer. */
    rules->show_control = rules->calls || rules->grammar || rules->reasoning_open ||
                          strstr(template_source, rules->reasoning->sign);
    if (rules->show_control)
        collect_controls(rules, template_source);
    return rules;
}

void reply_rules_free(struct reply_rules *rules)
{
    if (rules)
        free(rules->grammar);
    free(rules);
}

struct reply_constraint reply_rules_constraint(const struct reply_rules *rules)
{
    return (struct reply_constraint){.grammar = rules->grammar,
                                     .grammar_after = rules->grammar_after,
                                     .show_control = rules->show_control};
}

const cJSON *rules_find_tool(const struct reply_rules *rules, const char *name, size_t name_bytes)
{
    const cJSON *tool = NULL;
    cJSON_ArrayForEach (tool, rules->conversation->tools) {
        const cJSON *function = json_get(tool, "function");
        const char *known = or_empty(json_get_string(function, "name"));
        if (strlen(known) == name_bytes && memcmp(known, name, name_bytes) == 0)
            return function;
    }
    return NULL;
}
