#include "server/chat/template/prompt.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "server/chat/template/cache.h"
#include "server/chat/template/messages.h"
#include "server/chat/template/variables.h"

static const char chatml[] =
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}";

/* Added one after another while the template refuses, mildest first. */
static const unsigned concessions[] = {
    QUIRK_FULL_PARAMETERS,
    QUIRK_BREAK_TAGS,
    QUIRK_TOOLS_AS_TEXT,
    QUIRK_CALLS_AS_TEXT | QUIRK_LATE_SYSTEM_AS_USER | QUIRK_MERGE_USERS | QUIRK_USER_FIRST |
        QUIRK_USER_LAST,
};

static int render_as(const struct known_template *known, unsigned quirks,
                     const struct prompt_template *template,
                     const struct conversation *conversation, struct jinja_output *out,
                     struct fault *fault)
{
    struct conversation restated = *conversation;
    cJSON *kwargs = controls_apply(&known->controls, &restated);
    cJSON *variables =
        kwargs ? variables_build(template, &restated, quirks,
                                 !messages_continued(conversation) && !conversation->no_cue)
               : NULL;
    int result = variables
                     ? jinja_render_watched(known->parsed, variables, template->watch, out, fault)
                     : fault_no_memory(fault);
    cJSON_Delete(variables);
    cJSON_Delete(kwargs);
    return result;
}

static bool is_templates_fault(const struct fault *fault)
{
    return fault->kind != FAULT_NO_MEMORY && fault->kind != FAULT_CANCELLED;
}

/* The fault is the first refusal, which is about the conversation as the client sent it. */
static int render(const struct known_template *known, const struct prompt_template *template,
                  const struct conversation *conversation, struct jinja_output *out,
                  struct fault *fault)
{
    unsigned quirks = known->quirks;
    if (render_as(known, quirks, template, conversation, out, fault) == 0)
        return 0;
    struct fault latest = *fault;
    for (size_t i = 0; i < COUNT_OF(concessions) && latest.kind == FAULT_INVALID; i++) {
        quirks |= concessions[i];
        if (render_as(known, quirks, template, conversation, out, &latest) == 0)
            return 0;
    }
    if (!is_templates_fault(&latest))
        *fault = latest;
    return -1;
}

/* Puts `text` in place of the last mark and all that follows it. */
static int continue_with(struct jinja_output *output, const char *text, struct fault *fault)
{
    const char *mark = NULL;
    for (const char *at = output->text; (at = strstr(at, MESSAGES_CONTINUE_MARK)); at++)
        mark = at;
    if (!mark)
        return fault_set(fault, FAULT_INVALID, "it leaves out the message to be continued");
    size_t kept_bytes = (size_t)(mark - output->text);
    size_t text_bytes = strlen(text);
    char *longer = realloc(output->text, kept_bytes + text_bytes + 1);
    if (!longer)
        return fault_no_memory(fault);
    output->text = longer;
    uint8_t *from_client = realloc(output->from_client, kept_bytes + text_bytes + 1);
    if (!from_client)
        return fault_no_memory(fault);
    output->from_client = from_client;
    memcpy(longer + kept_bytes, text, text_bytes + 1);
    memset(from_client + kept_bytes, 1, text_bytes);
    output->size_bytes = kept_bytes + text_bytes;
    return 0;
}

/* Counts the client's spans, and writes them unless `spans` is NULL. */
static size_t find_literals(const struct jinja_output *output, struct text_span *spans)
{
    const uint8_t *first = output->from_client;
    const uint8_t *end = first + output->size_bytes;
    size_t count = 0;
    for (const uint8_t *at = first; at < end && (at = memchr(at, 1, (size_t)(end - at))); count++) {
        const uint8_t *stop = memchr(at, 0, (size_t)(end - at));
        if (!stop)
            stop = end;
        if (spans)
            spans[count] = (struct text_span){(uint32_t)(at - first), (uint32_t)(stop - first)};
        at = stop;
    }
    return count;
}

/* Takes over output->text on success. */
static int finish(struct jinja_output *output, const cJSON *continued, struct prompt *out,
                  struct fault *fault)
{
    const char *text = json_get_string(continued, "content");
    if (continued && continue_with(output, text ? text : "", fault) < 0)
        return -1;
    struct text_span *literals = calloc(find_literals(output, NULL) + 1, sizeof *literals);
    if (!literals)
        return fault_no_memory(fault);
    *out = (struct prompt){output->text, output->size_bytes, literals,
                           find_literals(output, literals)};
    output->text = NULL;
    return 0;
}

const char *prompt_source(const char *source)
{
    return *source ? source + text_bom_bytes(source) : chatml;
}

int prompt_render(const struct prompt_template *template, const struct conversation *conversation,
                  struct prompt *out, struct fault *fault)
{
    struct jinja_output output = {0};
    struct known_template *known = known_template_get(prompt_source(template->source), fault);
    int result = -1;
    if (known) {
        result = render(known, template, conversation, &output, fault);
        known_template_release(known);
    }
    if (output.text)
        result = finish(&output, messages_continued(conversation), out, fault);
    free(output.text);
    free(output.from_client);
    if (result == 0 || !is_templates_fault(fault))
        return result;
    return fault_set(fault, FAULT_INVALID, "the chat template failed: %s", fault->message);
}

void prompt_free(struct prompt *prompt)
{
    free(prompt->text);
    free(prompt->literals);
    *prompt = (struct prompt){0};
}
