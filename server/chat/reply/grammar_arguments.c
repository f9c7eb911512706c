/* A call's arguments, in each style. */
#include <string.h>

#include "server/chat/reply/grammar.h"

static int literal_rule(struct grammar_builder *builder, const char *before, const char *text)
{
    struct buf body = {0};
    gbnf_literal(&body, before, strlen(before));
    gbnf_literal(&body, text, strlen(text));
    return gbnf_rule(&builder->gbnf, &body);
}

static void end_raw_text_at(struct grammar_builder *builder, const char *marker)
{
    struct schema_syntax *values = &builder->values;
    (void)snprintf(builder->raw_end, sizeof builder->raw_end, "%.*s",
                   (int)strcspn(marker, MARKER_NAME MARKER_SKIP "\n"), marker);
    if (!*builder->raw_end) {
        values->json_strings = true;
        return;
    }
    values->raw_end = builder->raw_end;
    values->raw_text = gbnf_text_without(&builder->gbnf, &values->raw_end, 1);
}

static void describe_tags(struct grammar_builder *builder)
{
    const struct parameter_tags *tags = &builder->calls->tags;
    struct schema_syntax *values = &builder->values;
    struct gbnf *gbnf = &builder->gbnf;
    const char *open_json = *tags->open_json ? tags->open_json : tags->open;
    const char *close_json = *tags->open_json ? tags->close_json : tags->close;
    int pad_before = literal_rule(builder, "", tags->pad_before);
    int pad_after = literal_rule(builder, "", tags->pad_after);
    end_raw_text_at(builder, tags->json_strings ? "" : tags->close);
    int before_text = before_name_rule(builder, tags->open);
    int before_json = before_name_rule(builder, open_json);
    values->before_name = before_text == before_json
                              ? before_text
                              : gbnf_rulef(gbnf, "r%d | r%d", before_text, before_json);
    values->before_text =
        gbnf_rulef(gbnf, "r%d r%d", after_name_rule(builder, tags->open, NULL), pad_before);
    values->before_json =
        gbnf_rulef(gbnf, "r%d r%d", after_name_rule(builder, open_json, NULL), pad_before);
    values->after_text =
        gbnf_rulef(gbnf, "r%d r%d", pad_after, before_name_rule(builder, tags->close));
    values->after_json =
        gbnf_rulef(gbnf, "r%d r%d", pad_after, before_name_rule(builder, close_json));
    if (strchr(tags->close, MARKER_NAME[0]))
        values->after_name = after_name_rule(builder, tags->close, NULL);
    values->between_members = marker_rule(builder, tags->separator, NULL);
}

/* Bare keys before values that are JSON, or else strings in the template's own quotes. */
static void describe_keywords(struct grammar_builder *builder, const char *sign)
{
    struct schema_syntax *values = &builder->values;
    const char *quote = builder->calls->raw_quote;
    /* Raw text in JSON's own quotes would be read as raw, whatever the grammar took it for. */
    values->json_strings = strcmp(quote, "\"") != 0;
    end_raw_text_at(builder, quote);
    values->before_name = values->after_json = gbnf_empty(&builder->gbnf);
    values->before_text = literal_rule(builder, sign, quote);
    values->after_text = literal_rule(builder, "", quote);
    values->before_json = literal_rule(builder, sign, "");
    values->between_members = gbnf_rulef(&builder->gbnf, "\",\" \" \"?");
}

static int free_string_rule(struct grammar_builder *builder)
{
    struct buf body = {0};
    buf_puts(&body, "\"\\\"\" ([^\\x00\"\\\\] | \"\\\\\" [^\\x00])* \"\\\"\" | "
                    "\"'\" ([^\\x00'\\\\] | \"\\\\\" [^\\x00])* \"'\"");
    if (builder->values.raw_end) {
        int quote = literal_rule(builder, "", builder->calls->raw_quote);
        buf_printf(&body, " | r%d r%d r%d", quote, builder->values.raw_text, quote);
    }
    return gbnf_rule(&builder->gbnf, &body);
}

/* `item`s between commas, and then any white space. */
static int items_rule(struct gbnf *gbnf, int space, int item)
{
    return gbnf_rulef(gbnf, "r%d (r%d (\",\" r%d r%d)* r%d)?", space, item, space, item, space);
}

/* Wider than a schema's grammar: any key, and any of the quotes that the reader knows. */
static int free_literal_rule(struct grammar_builder *builder)
{
    struct gbnf *gbnf = &builder->gbnf;
    const char *quote = builder->calls->raw_quote;
    int space = gbnf_rulef(gbnf, "\"\" | \" \" | \"\\n\" [ \\t]{0,32}");
    int string = free_string_rule(builder);
    int key = gbnf_rulef(
        gbnf, "[^\\x00-\\x20,:={}()\\x5B\\x5D\"'<`] [^\\x00-\\x1F,:={}()\\x5B\\x5D\"'<`]* | r%d",
        string);
    int value = gbnf_reserve(gbnf, 1);
    int members = items_rule(gbnf, space, gbnf_rulef(gbnf, "r%d \":\" \" \"? r%d", key, value));
    struct buf body = {0};
    buf_printf(&body,
               "r%d | \"{\" r%d \"}\" | \"[\" r%d \"]\" | \"-\"? (\"0\" | [1-9] [0-9]*) "
               "(\".\" [0-9]+)? ([eE] [-+]? [0-9]+)? | [tT] \"rue\" | [fF] \"alse\" | \"null\" | "
               "\"None\"",
               string, members, items_rule(gbnf, space, value));
    gbnf_define(gbnf, value, &body);
    if (builder->calls->style != ARGUMENTS_PYTHON)
        return gbnf_rulef(gbnf, "\"{\" r%d \"}\"", members);
    /* With no escapes, an ordinary quote also stands inside its own string. */
    if (strlen(quote) == 1)
        value = gbnf_rulef(gbnf, "r%d | [%s] ([^\\x00%s] | [%s]+ [^\\x00%s,)])* [%s]+", value,
                           quote, quote, quote, quote, quote);
    int keyword = gbnf_rulef(gbnf, "r%d \"=\" r%d", key, value);
    return gbnf_rulef(gbnf, "\"(\" r%d \")\"", items_rule(gbnf, space, keyword));
}

static int compile(struct grammar_builder *builder, const cJSON *schema, bool strict,
                   struct fault *fault)
{
    struct schema_source source = {
        .schema = schema, .types = SCHEMA_OBJECT, .strict = strict, .param = "tools"};
    return schema_compile(&builder->gbnf, &source, &builder->values, fault);
}

static int free_tags_rule(struct grammar_builder *builder)
{
    const struct parameter_tags *tags = &builder->calls->tags;
    struct gbnf *gbnf = &builder->gbnf;
    if (!builder->values.raw_end)
        return compile(builder, NULL, false, builder->fault);
    struct buf body = {0};
    const char *pairs[][2] = {{tags->open, tags->close}, {tags->open_json, tags->close_json}};
    for (size_t i = 0; i < COUNT_OF(pairs) && *pairs[i][0]; i++) {
        gbnf_or(&body);
        add_marker(&body, pairs[i][0], SIZE_MAX, NULL);
        buf_printf(&body, "r%d ", builder->values.raw_text);
        add_marker(&body, pairs[i][1], SIZE_MAX, NULL);
    }
    int member = gbnf_rule(gbnf, &body);
    return gbnf_rulef(gbnf, "(r%d (r%d r%d)*)?", member, builder->values.between_members, member);
}

int free_arguments_rule(struct grammar_builder *builder)
{
    const struct call_format *format = builder->calls;
    if (format->style == ARGUMENTS_JSON)
        return compile(builder, NULL, false, builder->fault);
    if (format->style == ARGUMENTS_TAGGED) {
        describe_tags(builder);
        return free_tags_rule(builder);
    }
    builder->values.raw_quotes = format->style == ARGUMENTS_QUOTED && strlen(format->raw_quote) > 1;
    if (builder->values.raw_quotes)
        end_raw_text_at(builder, format->raw_quote);
    else
        describe_keywords(builder, format->style == ARGUMENTS_PYTHON ? "=" : ":");
    return free_literal_rule(builder);
}

/* A model that leaves out a closing marker takes its call for ended. If the grammar still saw a
 * value there, the turn could never end. */
int slipping_arguments_rule(struct grammar_builder *builder)
{
    const struct call_format *format = builder->calls;
    const char *end = marker_last_tag(format->tail);
    if (format->style != ARGUMENTS_TAGGED || !*end)
        return GBNF_NEVER;
    struct buf body = {0};
    buf_printf(&body, "(r%d", marker_rule(builder, format->tags.open, NULL));
    if (*format->tags.open_json)
        buf_printf(&body, " | r%d", marker_rule(builder, format->tags.open_json, NULL));
    buf_printf(&body, ") r%d ", gbnf_text_without(&builder->gbnf, &end, 1));
    gbnf_literal(&body, end, strlen(end));
    return gbnf_rule(&builder->gbnf, &body);
}

bool tool_is_strict(const cJSON *function)
{
    return cJSON_IsTrue(json_get(function, "strict"));
}

int schema_arguments_rule(struct grammar_builder *builder, const cJSON *function)
{
    static const cJSON no_properties = {.type = cJSON_Object, .string = "properties"};
    static const cJSON no_parameters = {.type = cJSON_Object, .child = (cJSON *)&no_properties};
    const cJSON *parameters = json_get(function, "parameters");
    struct fault fault = {0};
    int rule = compile(builder, parameters ? parameters : &no_parameters, tool_is_strict(function),
                       &fault);
    if (rule == GBNF_NEVER && tool_is_strict(function))
        fault_invalid(builder->fault, "tools", "tool `%.100s`: %s", json_get_text(function, "name"),
                      fault.message);
    enum argument_style style = builder->calls->style;
    if (rule == GBNF_NEVER || !builder->values.before_name || style == ARGUMENTS_TAGGED)
        return rule;
    return gbnf_rulef(&builder->gbnf,
                      style == ARGUMENTS_PYTHON ? "\"(\" r%d \")\"" : "\"{\" r%d \"}\"", rule);
}
