/* The grammar of a whole answer: any reasoning, and then calls, JSON or free text. */
#include <string.h>

#include "server/chat/reply/marker.h"
#include "server/chat/reply/rules.h"
#include "server/chat/schema/compile.h"

struct grammar_builder {
    struct reply_rules *rules;
    struct gbnf gbnf;
    struct schema_syntax syntax; /* of a call's arguments */
    char raw_end[RULES_MARKER_MAX_BYTES];
    int gap; /* a little optional white space */
    bool forced;
    struct fault *fault;
};

/* Line breaks are optional, since a family's templates differ in them. */
static void add_marker(struct buf *body, const char *marker, const char *end, const char *name)
{
    while (marker < end) {
        size_t size_bytes = 1;
        if (*marker == MARKER_NAME[0]) {
            gbnf_literal(body, name, strlen(name));
        } else if (*marker == MARKER_SKIP[0]) {
            buf_puts(body, "[a-zA-Z0-9 ]{1,16} ");
        } else if (*marker == '\n') {
            size_bytes = MIN(strspn(marker, MARKER_SPACE), (size_t)(end - marker));
            gbnf_literal(body, marker, size_bytes);
            buf_puts(body, "? ");
        } else {
            size_bytes = MIN(strcspn(marker, MARKER_NAME MARKER_SKIP "\n"), (size_t)(end - marker));
            gbnf_literal(body, marker, size_bytes);
        }
        marker += size_bytes;
    }
}

/* Of the marker up to its name, if it has one. A NULL marker is empty. */
static int marker_rule(struct grammar_builder *builder, const char *marker)
{
    if (!marker)
        return gbnf_empty(&builder->gbnf);
    struct buf body = {0};
    add_marker(&body, marker, marker + strcspn(marker, MARKER_NAME), "");
    return gbnf_rule(&builder->gbnf, &body);
}

static int before_value_rule(struct grammar_builder *builder, const char *open, const char *padding)
{
    int rule = marker_rule(builder, open + strcspn(open, MARKER_NAME) + 1);
    return gbnf_rulef(&builder->gbnf, "r%d %s", rule, padding);
}

static void choose_syntax(struct grammar_builder *builder)
{
    const struct call_format *format = builder->rules->calls;
    const struct parameter_tags *tags = &format->tags;
    struct schema_syntax *syntax = &builder->syntax;
    if (format->style == ARGUMENTS_JSON)
        return;
    syntax->raw_quotes = format->style == ARGUMENTS_GEMMA;
    const char *end = syntax->raw_quotes ? GEMMA_QUOTE : tags->close;
    (void)snprintf(builder->raw_end, sizeof builder->raw_end, "%.*s", (int)strcspn(end, "\n"), end);
    syntax->raw_end = builder->raw_end;
    syntax->raw_text = gbnf_text_without(&builder->gbnf, &syntax->raw_end, 1);
    if (syntax->raw_quotes)
        return;
    const char *padding = tags->padded ? "\"\\n\"" : "";
    syntax->before_name = marker_rule(builder, tags->open);
    syntax->before_text = before_value_rule(builder, tags->open, padding);
    syntax->before_json =
        before_value_rule(builder, tags->open_json ? tags->open_json : tags->open, padding);
    syntax->between_members = gbnf_empty(&builder->gbnf);
    syntax->after_text = syntax->after_json =
        gbnf_rulef(&builder->gbnf, "%s r%d", padding, marker_rule(builder, tags->close));
}

static bool is_strict(const cJSON *function)
{
    return cJSON_IsTrue(json_get(function, "strict"));
}

/* A call that the model chooses to make of a tool that is not strict keeps its freedom. */
static int arguments_rule(struct grammar_builder *builder, const cJSON *function)
{
    static const cJSON no_properties = {.type = cJSON_Object, .string = "properties"};
    static const cJSON no_parameters = {.type = cJSON_Object, .child = (cJSON *)&no_properties};
    struct schema_source source = {
        .types = SCHEMA_OBJECT, .strict = is_strict(function), .param = "tools"};
    if (source.strict || builder->forced) {
        const cJSON *parameters = json_get(function, "parameters");
        source.schema = parameters ? parameters : &no_parameters;
        struct fault fault = {0};
        int rule = schema_compile(&builder->gbnf, &source, &builder->syntax, &fault);
        if (rule != GBNF_NEVER)
            return rule;
        if (source.strict) {
            fault_invalid(builder->fault, "tools", "tool `%.100s`: %s",
                          json_get_string(function, "name"), fault.message);
            return GBNF_NEVER;
        }
    }
    source.schema = NULL;
    return schema_compile(&builder->gbnf, &source, &builder->syntax, builder->fault);
}

static int head_rule(struct grammar_builder *builder, const char *name)
{
    const struct call_format *format = builder->rules->calls;
    struct buf body = {0};
    for (size_t i = 0; i < FORMAT_HEADS_MAX && format->heads[i]; i++) {
        const char *head = format->heads[i];
        if (!marker_holds_name(head, name)) {
            buf_free(&body);
            fault_invalid(builder->fault, "tools",
                          "this model cannot write the tool name `%.100s`: use letters, digits, "
                          "`_` and `-`",
                          name);
            return GBNF_NEVER;
        }
        gbnf_or(&body);
        /* Gemma's head ends with the brace of the arguments. */
        add_marker(&body, head, head + strlen(head) - (format->style == ARGUMENTS_GEMMA), name);
    }
    return gbnf_rule(&builder->gbnf, &body);
}

/* One call of any tool that the request allows. */
static int call_rule(struct grammar_builder *builder)
{
    const struct conversation *conversation = builder->rules->conversation;
    struct buf body = {0};
    const cJSON *tool = NULL;
    cJSON_ArrayForEach (tool, conversation->tools) {
        const cJSON *function = json_get(tool, "function");
        const char *name = json_get_string(function, "name");
        if (conversation->tool_choice == TOOL_CHOICE_NAMED &&
            strcmp(name, conversation->tool_name) != 0)
            continue;
        int head = head_rule(builder, name);
        if (head == GBNF_NEVER)
            break;
        gbnf_or(&body);
        buf_printf(&body, "r%d r%d", head, arguments_rule(builder, function));
    }
    int call = gbnf_rule(&builder->gbnf, &body);
    return gbnf_rulef(&builder->gbnf, "r%d r%d", call,
                      marker_rule(builder, builder->rules->calls->tail));
}

static int calls_rule(struct grammar_builder *builder)
{
    const struct conversation *conversation = builder->rules->conversation;
    const struct call_format *format = builder->rules->calls;
    choose_syntax(builder);
    int call = call_rule(builder);
    struct buf body = {0};
    buf_printf(&body, "r%d r%d ", marker_rule(builder, format->section_open), call);
    if (conversation->parallel_tool_calls && !format->single &&
        conversation->tool_choice != TOOL_CHOICE_NAMED)
        buf_printf(&body, "(r%d r%d)* ", marker_rule(builder, format->separator), call);
    buf_printf(&body, "r%d", marker_rule(builder, format->section_close));
    return gbnf_rule(&builder->gbnf, &body);
}

/* Free text, in which whatever starts a call starts a valid one. */
static int text_or_calls_rule(struct grammar_builder *builder, int calls)
{
    const struct reply_rules *rules = builder->rules;
    if (rules->calls->unmarked)
        return gbnf_rulef(&builder->gbnf, "\"<|python_tag|>\"? r%d | [^{< \\n\\x00] [^\\x00]*",
                          calls);
    char starts[FORMAT_HEADS_MAX][RULES_MARKER_MAX_BYTES];
    const char *markers[FORMAT_HEADS_MAX];
    size_t count = 0;
    for (; count < FORMAT_HEADS_MAX && rules->calls->heads[count]; count++) {
        const char *head = rules->first_call.heads[count];
        int size_bytes = 1 + (int)strcspn(head + 1, MARKER_NAME MARKER_SKIP "\n{[");
        (void)snprintf(starts[count], sizeof starts[count], "%.*s", size_bytes, head);
        markers[count] = starts[count];
    }
    int text = gbnf_text_without(&builder->gbnf, markers, count);
    return gbnf_rulef(&builder->gbnf, "r%d r%d?", text, calls);
}

static int json_answer_rule(struct grammar_builder *builder)
{
    const struct conversation *conversation = builder->rules->conversation;
    const struct reasoning_format *format = builder->rules->reasoning;
    struct schema_source source = {.types = SCHEMA_OBJECT, .param = "response_format"};
    if (conversation->format == ANSWER_JSON_SCHEMA) {
        source.schema = conversation->schema;
        source.types = SCHEMA_ANY;
        source.strict = conversation->schema_strict;
    }
    int value = schema_compile(&builder->gbnf, &source, &(struct schema_syntax){0}, builder->fault);
    int open = marker_rule(builder, format->answer_open);
    return gbnf_rulef(&builder->gbnf, "r%d r%d r%d", open, value,
                      marker_rule(builder, format->answer_close));
}

static int answer_rule(struct grammar_builder *builder)
{
    const struct reply_rules *rules = builder->rules;
    if (!rules->calls)
        return json_answer_rule(builder);
    int calls = calls_rule(builder);
    if (builder->forced)
        return calls;
    if (rules->conversation->format == ANSWER_TEXT)
        return text_or_calls_rule(builder, calls);
    return gbnf_rulef(&builder->gbnf, "r%d | r%d", calls, json_answer_rule(builder));
}

static int root_rule(struct grammar_builder *builder)
{
    struct reply_rules *rules = builder->rules;
    const struct reasoning_format *format = rules->reasoning;
    struct gbnf *gbnf = &builder->gbnf;
    int answer = answer_rule(builder);
    int next = marker_rule(builder, format->next_message);
    int after_reasoning = gbnf_rulef(gbnf, "r%d r%d r%d", next, builder->gap, answer);
    /* Where a call or JSON is owed, the grammar also binds the reasoning, so the turn cannot end
     * in it. */
    if (rules->reasoning_open && !builder->forced && rules->conversation->format == ANSWER_TEXT) {
        rules->grammar_after = format->close;
        return after_reasoning;
    }
    if (!rules->reasoning_open && !rules->reasoning_allowed)
        return gbnf_rulef(gbnf, "r%d r%d", builder->gap, answer);
    int thought = gbnf_text_without(gbnf, &format->close, 1);
    int reasoned = gbnf_rulef(gbnf, "r%d r%d r%d", thought, marker_rule(builder, format->close),
                              after_reasoning);
    if (rules->reasoning_open)
        return reasoned;
    return gbnf_rulef(gbnf, "r%d (r%d r%d | r%d)", builder->gap, marker_rule(builder, format->open),
                      reasoned, answer);
}

static bool constrains_calls(const struct reply_rules *rules)
{
    const struct conversation *conversation = rules->conversation;
    if (!rules->calls)
        return false;
    bool any_strict = false;
    const cJSON *tool = NULL;
    cJSON_ArrayForEach (tool, conversation->tools)
        any_strict |= is_strict(json_get(tool, "function"));
    return any_strict || conversation->tool_choice != TOOL_CHOICE_AUTO ||
           (!conversation->parallel_tool_calls && !rules->calls->single);
}

int rules_build_grammar(struct reply_rules *rules, struct fault *fault)
{
    const struct conversation *conversation = rules->conversation;
    if (conversation->format == ANSWER_TEXT && !constrains_calls(rules))
        return 0;
    struct fault refusal = {0};
    struct grammar_builder builder = {.rules = rules, .fault = &refusal};
    builder.forced = rules->calls && conversation->tool_choice != TOOL_CHOICE_AUTO;
    builder.gap = gbnf_rulef(&builder.gbnf, "\"\" | \" \" | \"\\n\" | \"\\n\\n\"");
    int root = root_rule(&builder);
    if (refusal.kind != FAULT_NONE)
        *fault = refusal;
    else
        rules->grammar =
            gbnf_finish(&builder.gbnf, root, rules->calls ? "tools" : "response_format", fault);
    gbnf_free(&builder.gbnf);
    return rules->grammar ? 0 : -1;
}
