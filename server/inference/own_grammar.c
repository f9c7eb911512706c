#include "server/inference/own_grammar.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "engine/grammar/program.h"
#include "server/chat/schema/compile.h"
#include "server/chat/schema/schema.h"

static void check_grammar(const char *text, const struct fields *fields)
{
    if (strlen(text) > ENGINE_GRAMMAR_MAX_BYTES) {
        fields_refuse(fields, "grammar", "passes the limit of %s",
                      size_format(ENGINE_GRAMMAR_MAX_BYTES).text);
        return;
    }
    struct grammar_program program;
    struct fault flaw = {0};
    grammar_compile(text, NULL, &program, &flaw);
    grammar_program_free(&program);
    if (flaw.kind == FAULT_INVALID)
        fields_refuse(fields, "grammar", "cannot be used: %s", flaw.message);
    else if (flaw.kind != FAULT_NONE)
        fields_no_memory(fields);
}

/* A view of `schema`, which has members, with one more. */
static const cJSON *with_type(struct inference *request, const struct fields *schema,
                              const char *type)
{
    cJSON *nodes = inference_alloc(request, schema, 2, sizeof *nodes);
    if (!nodes)
        return NULL;
    cJSON *first = schema->object->child;
    nodes[0] = (cJSON){.type = cJSON_Object, .child = &nodes[1]};
    nodes[1] = (cJSON){.type = cJSON_String,
                       .string = "type",
                       .valuestring = (char *)type,
                       .next = first,
                       .prev = first->prev};
    return nodes;
}

const cJSON *own_grammar_read_schema(struct inference *request, const struct fields *fields,
                                     const char *name)
{
    struct fields schema = fields_child(fields, name);
    if (!schema_named_types(schema.object))
        fields_refuse(&schema, "type",
                      "must name object, array, string, number, integer, boolean or null");
    bool has_members = json_get(schema.object, "properties") != NULL;
    bool has_items = json_get(schema.object, "items") || json_get(schema.object, "prefixItems");
    if (has_members == has_items || cJSON_HasObjectItem(schema.object, "type"))
        return schema.object;
    return with_type(request, &schema, has_members ? "object" : "array");
}

void own_grammar_read(struct inference *request, const struct fields *fields)
{
    if (!field_is_blank(fields, "json_schema"))
        request->json_schema = own_grammar_read_schema(request, fields, "json_schema");
    if (!field_is_blank(fields, "grammar"))
        request->job.grammar = field_string(fields, "grammar");
    if (!request->job.grammar)
        return;
    inference_refuse_option(fields, "grammar_lazy", NAN);
    check_grammar(request->job.grammar, fields);
}

static void compile_schema(struct inference *request, const struct fields *body)
{
    struct gbnf gbnf = {0};
    struct schema_source source = {
        .schema = request->json_schema, .types = SCHEMA_ANY, .param = "json_schema"};
    int value = schema_compile(&gbnf, &source, &(struct schema_syntax){0}, body->fault);
    /* Many vocabularies start a word with its space. */
    int root = gbnf_rulef(&gbnf, "\" \"? r%d", value);
    char *text = fields_ok(body) ? gbnf_finish(&gbnf, root, source.param, body->fault) : NULL;
    gbnf_free(&gbnf);
    request->job.grammar = text ? arena_text(&request->arena, text) : NULL;
    free(text);
    if (!request->job.grammar)
        fields_no_memory(body);
}

void own_grammar_settle(struct inference *request, const struct fields *body)
{
    struct conversation *conversation = &request->conversation;
    const char *grammar = request->job.grammar;
    if (grammar && request->json_schema)
        fields_refuse(body, "grammar", "cannot be combined with 'json_schema'");
    if (grammar && conversation->tools && conversation->tool_choice != TOOL_CHOICE_NONE)
        fields_refuse(body, "grammar", "cannot be combined with tools");
    if ((grammar && conversation->format != ANSWER_TEXT) ||
        (request->json_schema && conversation->schema))
        fields_refuse(body, grammar ? "grammar" : "json_schema",
                      "cannot be combined with another format for the answer");
    if (!fields_ok(body))
        return;
    if (request->json_schema && conversation->messages) {
        conversation->format = ANSWER_JSON_SCHEMA;
        conversation->schema = request->json_schema;
    } else if (request->json_schema) {
        compile_schema(request, body);
    }
    /* A grammar counts a control token as its text, so hiding one could break the answer. */
    request->job.show_control |= request->job.grammar != NULL;
}
