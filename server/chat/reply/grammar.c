/* The grammar of a whole answer: any reasoning, and then calls, JSON or free text. */
#include "server/chat/reply/grammar.h"

static int json_answer_rule(struct grammar_builder *builder)
{
    const struct conversation *conversation = builder->rules->conversation;
    const struct reasoning_format *format = &builder->rules->reasoning;
    struct schema_source source = {.types = SCHEMA_OBJECT, .param = "response_format"};
    if (conversation->format == ANSWER_JSON_SCHEMA) {
        source.schema = conversation->schema;
        source.types = SCHEMA_ANY;
        source.strict = conversation->schema_strict;
    }
    int value = schema_compile(&builder->gbnf, &source, &(struct schema_syntax){0}, builder->fault);
    int open = marker_rule(builder, format->answer_open, NULL);
    return gbnf_rulef(&builder->gbnf, "r%d r%d r%d", open, value,
                      marker_rule(builder, format->answer_close, NULL));
}

static int owed_rule(struct grammar_builder *builder)
{
    if (!builder->calls)
        return json_answer_rule(builder);
    int calls = calls_rules(builder).last;
    if (builder->forced)
        return calls;
    return gbnf_rulef(&builder->gbnf, "r%d | r%d", calls, json_answer_rule(builder));
}

/* Where a call or JSON is owed, the grammar also binds the reasoning, so the turn cannot end in
 * it. */
static int owed_root_rule(struct grammar_builder *builder)
{
    const struct reply_rules *rules = builder->rules;
    const struct reasoning_format *format = &rules->reasoning;
    struct gbnf *gbnf = &builder->gbnf;
    int answer = owed_rule(builder);
    if (!rules->reading.reasoning_open && !rules->reasoning_allowed)
        return gbnf_rulef(gbnf, "r%d r%d", builder->gap, answer);
    int thought = gbnf_text_without(gbnf, &format->close, 1);
    int close = marker_rule(builder, format->close, NULL);
    int reasoned =
        gbnf_rulef(gbnf, "r%d r%d r%d r%d r%d", thought, close,
                   marker_rule(builder, format->next_message, NULL), builder->gap, answer);
    if (rules->reading.reasoning_open)
        return reasoned;
    return gbnf_rulef(gbnf, "r%d (r%d r%d | r%d)", builder->gap,
                      marker_rule(builder, format->open, NULL), reasoned, answer);
}

/* Reasoning is free, even to mention a call. */
static int free_root_rule(struct grammar_builder *builder)
{
    struct reply_rules *rules = builder->rules;
    const struct reasoning_format *format = &rules->reasoning;
    struct gbnf *gbnf = &builder->gbnf;
    int answer = text_or_calls_rule(builder, calls_rules(builder));
    if (rules->reading.reasoning_open)
        rules->grammar_after = format->close;
    if (rules->reading.reasoning_open || !rules->reasoning_allowed || text_has_messages(builder))
        return answer;
    int open = marker_rule(builder, format->open, NULL);
    int thought = gbnf_text_without(gbnf, &format->close, 1);
    return gbnf_rulef(gbnf, "r%d r%d r%d (r%d r%d)? | r%d", builder->gap, open, thought,
                      marker_rule(builder, format->close, NULL), answer, answer);
}

static bool demands_calls_grammar(const struct grammar_builder *builder)
{
    const struct conversation *conversation = builder->rules->conversation;
    bool any_strict = false;
    const cJSON *tool = NULL;
    cJSON_ArrayForEach (tool, conversation->tools)
        any_strict |= tool_is_strict(json_get(tool, "function"));
    return any_strict || builder->forced ||
           (!conversation->parallel_tool_calls && !builder->calls->single);
}

int rules_build_grammar(struct reply_rules *rules, struct fault *fault)
{
    const struct reading *reading = &rules->reading;
    if (!reading->json_answer && !reading->tools)
        return 0;
    struct fault refusal = {0};
    struct grammar_builder builder = {
        .rules = rules,
        .syntax = reading->syntax,
        .calls = reading->tools ? &reading->syntax->calls : NULL,
        .forced = reading->tools && rules->conversation->tool_choice != TOOL_CHOICE_AUTO,
        .fault = &refusal};
    builder.demanded = builder.calls && demands_calls_grammar(&builder);
    builder.gap = gbnf_rulef(&builder.gbnf, "\"\" | \" \" | \"\\n\" | \"\\n\\n\"");
    bool owed = builder.forced || reading->json_answer;
    int root = owed ? owed_root_rule(&builder) : free_root_rule(&builder);
    /* Thousands of tools are still offered. The reader alone then keeps their arguments JSON. */
    bool left_out = builder.gbnf.too_large && !owed && !builder.demanded;
    if (refusal.kind != FAULT_NONE)
        *fault = refusal;
    else if (!left_out)
        rules->grammar =
            gbnf_finish(&builder.gbnf, root, builder.calls ? "tools" : "response_format", fault);
    gbnf_free(&builder.gbnf);
    return rules->grammar || left_out ? 0 : -1;
}
