#include "server/chat/reply/rules.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "server/chat/template/cache.h"
#include "server/chat/template/learning.h"

/* The last `size_bytes` before the white space that ends `text`; all of a shorter text. */
static const char *last_bytes(const char *text, size_t size_bytes)
{
    size_t end = strlen(text);
    while (end > 0 && marker_is_space(text[end - 1]))
        end--;
    return text + end - MIN(end, size_bytes);
}

static bool ends_with(const char *text, const char *marker)
{
    return text_starts_with(last_bytes(text, strlen(marker)), marker);
}

/* The text that the answer continues, or "". */
static const char *continued_text(const struct conversation *conversation)
{
    if (!conversation->continue_last)
        return "";
    int last = cJSON_GetArraySize(conversation->messages) - 1;
    return json_get_text(cJSON_GetArrayItem(conversation->messages, last), "content");
}

/* Some templates have a tag for each effort, such as <think_fast> beside <think>. */
static void take_prompts_tag(struct reply_rules *rules, const char *prompt)
{
    struct reasoning_format *format = &rules->reasoning;
    const char *tag = strrchr(last_bytes(prompt, RULES_TAG_MAX_BYTES - 2), '<');
    if (!tag || !text_starts_with(format->close, "</") ||
        strcmp(format->close + 2, format->open + 1) != 0 ||
        strncmp(tag, format->open, strlen(format->open) - 1) != 0 ||
        strchr(tag, '>') != last_bytes(tag, 1))
        return;
    int inner_bytes = (int)strcspn(tag + 1, ">");
    (void)snprintf(rules->open_tag, sizeof rules->open_tag, "<%.*s>", inner_bytes, tag + 1);
    (void)snprintf(rules->close_tag, sizeof rules->close_tag, "</%.*s>", inner_bytes, tag + 1);
    format->open = rules->open_tag;
    format->close = rules->close_tag;
}

static void place_reasoning(struct reply_rules *rules, const char *prompt)
{
    const struct reasoning_format *format = &rules->reasoning;
    const char *continued = continued_text(rules->conversation);
    rules->reasoning = rules->reading.syntax->reasoning;
    if (!*continued)
        take_prompts_tag(rules, prompt);
    const char *opened = strstr(continued, format->open);
    rules->reading.reasoning = format;
    rules->reading.continues = *continued;
    rules->reading.reasoning_open =
        ends_with(prompt, format->open) || (opened && !strstr(opened, format->close));
    rules->reasoning_allowed = format->known && !*continued && !ends_with(prompt, format->close);
}

/* A variable that holds a word may pick another syntax for calls. Switches and efforts do not. */
static bool may_pick_syntax(const cJSON *variables)
{
    const cJSON *variable = NULL;
    cJSON_ArrayForEach (variable, variables)
        if (cJSON_IsString(variable) && strcmp(variable->string, "reasoning_effort") != 0)
            return true;
    return false;
}

static int find_syntax(struct reply_rules *rules, const char *source, struct fault *fault)
{
    const struct conversation *conversation = rules->conversation;
    rules->known = known_template_get(source + text_bom_bytes(source), fault);
    if (!rules->known)
        return -1;
    rules->reading.syntax = rules->known->syntax;
    if (!conversation->tools || conversation->tool_choice == TOOL_CHOICE_NONE)
        return 0;
    if (may_pick_syntax(conversation->template_kwargs)) {
        rules->own_syntax = template_learn(rules->known, conversation->template_kwargs, fault);
        if (!rules->own_syntax)
            return -1;
        rules->reading.syntax = rules->own_syntax;
    }
    if (rules->reading.syntax->why_no_calls)
        return fault_invalid(fault, "tools",
                             "this model does not support tools: %s. Send the request without "
                             "tools, or set `chat_template` in the model's settings to a template "
                             "file that writes calls",
                             rules->reading.syntax->why_no_calls);
    rules->reading.tools = conversation->tools;
    return 0;
}

static int prepare(struct reply_rules *rules, const char *source, const char *prompt,
                   struct fault *fault)
{
    if (find_syntax(rules, source, fault) < 0)
        return -1;
    place_reasoning(rules, prompt);
    rules->reading.json_answer = rules->conversation->format != ANSWER_TEXT;
    if (rules_build_grammar(rules, fault) < 0)
        return -1;
    /* A grammar counts a control token as its text, so hiding one could break the answer. */
    rules->show_control = rules->reading.tools || rules->grammar || rules->reading.reasoning_open ||
                          rules->reasoning.known || *rules->reasoning.answer_open;
    rules->reading.drops_controls = rules->show_control;
    return 0;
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
    if (prepare(rules, template_source, prompt, fault) == 0)
        return rules;
    reply_rules_free(rules);
    return NULL;
}

void reply_rules_free(struct reply_rules *rules)
{
    if (!rules)
        return;
    if (rules->known)
        known_template_release(rules->known);
    syntax_free(rules->own_syntax);
    free(rules->grammar);
    free(rules);
}

struct reply_constraint reply_rules_constraint(const struct reply_rules *rules)
{
    const struct reasoning_format *format = &rules->reasoning;
    bool may_reason = rules->reading.reasoning_open || !rules->reading.continues;
    return (struct reply_constraint){.grammar = rules->grammar,
                                     .grammar_after = rules->grammar_after,
                                     .show_control = rules->show_control,
                                     .reasoning_open = may_reason ? format->open : NULL,
                                     .reasoning_close = format->close,
                                     .next_message = format->next_message,
                                     .answer_open = format->answer_open,
                                     .reasoning_begun = rules->reading.reasoning_open};
}

struct reply_parser *reply_parser_create(const struct reply_rules *rules, reply_sink *sink,
                                         void *owner)
{
    return reply_parser_open(&rules->reading, sink, owner);
}
