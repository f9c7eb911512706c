/* In Jinja, a name that the top level sets before it reads it never has the caller's value, not
 * even in a loop or macro that runs earlier. */
#include "server/chat/jinja/syntax.h"

struct survey {
    struct parser *parser;
    struct dict *seen;
    struct node *prologue; /* makes such names undefined */
};

static void see_reads(struct survey *survey, const struct node *node)
{
    vm_descend(survey->parser->vm);
    for (; node; node = node->next) {
        if (node->kind == NODE_NAME)
            dict_set(survey->parser->vm, survey->seen, node->value, NONE);
        see_reads(survey, node->left);
        see_reads(survey, node->right);
        see_reads(survey, node->condition);
        see_reads(survey, node->items);
    }
}

static void see_target(struct survey *survey, struct node *target, bool certain)
{
    struct parser *parser = survey->parser;
    if (certain && target->kind == NODE_NAME &&
        dict_get(parser->vm, survey->seen, target->value).type == T_MISSING) {
        struct node *reset = parser_node(parser, NODE_SET, target);
        reset->right = parser_node(parser, NODE_CONSTANT, NULL);
        reset->right->value = UNDEFINED(target->value.str);
        reset->next = survey->prologue;
        survey->prologue = reset;
    }
    see_reads(survey, target);
}

/* Leaves out the bodies that are scopes of their own. */
static void see_statements(struct survey *survey, const struct node *node, bool certain)
{
    vm_descend(survey->parser->vm);
    for (; node; node = node->next) {
        see_reads(survey, node->right);
        if (node->kind == NODE_IF) {
            see_reads(survey, node->condition);
            see_statements(survey, node->body, false);
            see_statements(survey, node->otherwise, false);
        } else if ((node->kind == NODE_SET || node->kind == NODE_CAPTURE) && node->left) {
            see_target(survey, node->left, certain);
        } else if (node->kind == NODE_WITH) {
            see_reads(survey, node->items);
        }
    }
}

struct node *shadow_variables(struct parser *parser, struct node *nodes)
{
    struct survey survey = {parser, dict_new(parser->vm, NULL), nodes};
    see_statements(&survey, nodes, true);
    return survey.prologue;
}
