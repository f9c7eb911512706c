/* Calls of the tools that a request allows. The engine follows every reading of the text so far, so
 * what the tools have in common is written once, and they part only at their names. */
#include <string.h>

#include "server/chat/reply/grammar.h"

/* For each spelling of the head, and then of a bare call: what may follow from the name on. */
struct call_choices {
    struct buf named[FORMAT_HEADS_MAX + 1];
    struct buf free_tails; /* where only the tail has the name */
    int free_arguments, slipping_arguments;
};

static const char *spelling(const struct call_format *format, size_t index)
{
    if (index == FORMAT_HEADS_MAX)
        return *format->bare ? format->bare : NULL;
    return format->heads[index];
}

static void check_name(struct grammar_builder *builder, const char *name)
{
    bool holds = marker_holds_name(builder->calls->tail, name);
    for (size_t i = 0; i < FORMAT_HEADS_MAX && builder->calls->heads[i]; i++)
        holds &= marker_holds_name(builder->calls->heads[i], name);
    if (!holds)
        fault_invalid(builder->fault, "tools",
                      "this model cannot write the tool name `%.100s`: use letters, digits, `_` "
                      "and `-`",
                      name);
}

/* A call that the model chooses to make of a tool that is not strict keeps its freedom. */
static void add_tool(struct grammar_builder *builder, struct call_choices *choices,
                     const cJSON *function)
{
    const struct call_format *format = builder->calls;
    const char *name = json_get_text(function, "name");
    if (builder->demanded)
        check_name(builder, name);
    bool bound = builder->forced || tool_is_strict(function);
    int arguments = bound ? schema_arguments_rule(builder, function) : GBNF_NEVER;
    int tail = marker_rule(builder, format->tail, name);
    if (arguments == GBNF_NEVER && !strchr(format->heads[0], MARKER_NAME[0])) {
        gbnf_or_rule(&choices->free_tails, tail);
        return;
    }
    struct buf body = {0};
    /* Some templates leave a blank line in place of no arguments. */
    buf_printf(&body, format->style == ARGUMENTS_TAGGED ? "r%d \"\\n\"? r%d" : "r%d r%d",
               arguments == GBNF_NEVER ? choices->free_arguments : arguments, tail);
    if (!bound)
        gbnf_or_rule(&body, choices->slipping_arguments);
    int rest = gbnf_rule(&builder->gbnf, &body);
    bool may_be_bare =
        !bound || !cJSON_GetArraySize(json_get(json_get(function, "parameters"), "required"));
    for (size_t i = 0; i < FORMAT_HEADS_MAX + (size_t)may_be_bare; i++) {
        const char *marker = spelling(format, i);
        if (!marker)
            continue;
        struct buf *named = &choices->named[i];
        gbnf_or(named);
        if (strchr(marker, MARKER_NAME[0]))
            gbnf_literal(named, name, strlen(name));
        buf_printf(named, "r%d", after_name_rule(builder, marker, name));
        if (i < FORMAT_HEADS_MAX)
            buf_printf(named, " r%d", rest);
    }
}

static int call_rule(struct grammar_builder *builder)
{
    const struct conversation *conversation = builder->rules->conversation;
    struct gbnf *gbnf = &builder->gbnf;
    struct call_choices choices = {.free_arguments = free_arguments_rule(builder)};
    choices.slipping_arguments = slipping_arguments_rule(builder);
    const cJSON *tool = NULL;
    cJSON_ArrayForEach (tool, conversation->tools) {
        const cJSON *function = json_get(tool, "function");
        if (builder->fault->kind == FAULT_NONE &&
            (conversation->tool_choice != TOOL_CHOICE_NAMED ||
             strcmp(json_get_text(function, "name"), conversation->tool_name) == 0))
            add_tool(builder, &choices, function);
    }
    int free_tails = gbnf_rule(gbnf, &choices.free_tails);
    if (free_tails != GBNF_NEVER)
        gbnf_or_rule(&choices.named[0],
                     gbnf_rulef(gbnf, "r%d r%d", choices.free_arguments, free_tails));
    struct buf body = {0};
    for (size_t i = 0; i <= FORMAT_HEADS_MAX; i++) {
        int named = gbnf_rule(gbnf, &choices.named[i]);
        if (named == GBNF_NEVER)
            continue;
        gbnf_or(&body);
        buf_printf(&body, "r%d r%d", before_name_rule(builder, spelling(builder->calls, i)), named);
    }
    return gbnf_rule(gbnf, &body);
}

struct calls_rules calls_rules(struct grammar_builder *builder)
{
    const struct conversation *conversation = builder->rules->conversation;
    const struct call_format *format = builder->calls;
    struct gbnf *gbnf = &builder->gbnf;
    struct calls_rules calls = {.repeats = conversation->parallel_tool_calls && !format->single &&
                                           conversation->tool_choice != TOOL_CHOICE_NAMED};
    int call = call_rule(builder);
    struct buf body = {0};
    if (*format->empty_answer)
        buf_printf(&body, "(r%d | r%d)? ", marker_rule(builder, format->empty_answer, NULL),
                   marker_rule(builder, builder->rules->reasoning.answer_close, NULL));
    add_marker(&body, format->section_open, SIZE_MAX, NULL);
    buf_printf(&body, "r%d ", call);
    if (calls.repeats)
        buf_printf(&body, "(r%d r%d)* ", marker_rule(builder, format->separator, NULL), call);
    const char *last_tag = marker_last_tag(format->section_close);
    add_marker(&body, format->section_close, (size_t)(last_tag - format->section_close), NULL);
    calls.whole = calls.last = gbnf_rule(gbnf, &body);
    if (*last_tag) {
        int tag = marker_rule(builder, last_tag, NULL);
        calls.whole = gbnf_rulef(gbnf, "r%d r%d", calls.last, tag);
        calls.last = gbnf_rulef(gbnf, "r%d r%d?", calls.last, tag);
    }
    return calls;
}
