/* Operators, loosest first. */
#include "server/chat/jinja/syntax.h"

enum level {
    LEVEL_COMPARE,
    LEVEL_SUM,
    LEVEL_CONCAT,
    LEVEL_PRODUCT,
    LEVEL_POWER,
    LEVEL_OPERAND
};

static const struct {
    const char *text;
    enum level level;
} operators[] = {
    [OP_ADD] = {"+", LEVEL_SUM},         [OP_SUBTRACT] = {"-", LEVEL_SUM},
    [OP_CONCAT] = {"~", LEVEL_CONCAT},   [OP_MULTIPLY] = {"*", LEVEL_PRODUCT},
    [OP_DIVIDE] = {"/", LEVEL_PRODUCT},  [OP_FLOOR_DIVIDE] = {"//", LEVEL_PRODUCT},
    [OP_MODULO] = {"%", LEVEL_PRODUCT},  [OP_POWER] = {"**", LEVEL_POWER},
    [OP_EQUAL] = {"==", LEVEL_COMPARE},  [OP_UNEQUAL] = {"!=", LEVEL_COMPARE},
    [OP_LESS] = {"<", LEVEL_COMPARE},    [OP_AT_MOST] = {"<=", LEVEL_COMPARE},
    [OP_GREATER] = {">", LEVEL_COMPARE}, [OP_AT_LEAST] = {">=", LEVEL_COMPARE},
    [OP_IN] = {"in", LEVEL_COMPARE},     [OP_NOT_IN] = {"not", LEVEL_COMPARE},
};

/* A node for the operator of `level` that comes next, or NULL. */
static struct node *accept_operator(struct parser *parser, enum level level)
{
    for (size_t i = 0; i < COUNT_OF(operators); i++) {
        if (operators[i].level != level || !parser_accept(parser, operators[i].text))
            continue;
        if (i == OP_NOT_IN)
            parser_expect(parser, "in");
        struct node *node = parser_node(parser, NODE_BINARY, NULL);
        node->operation = (enum operation)i;
        return node;
    }
    return NULL;
}

static struct node *parse_arithmetic(struct parser *parser, enum level level)
{
    if (level == LEVEL_OPERAND)
        return parse_operand(parser);
    struct node *left = parse_arithmetic(parser, level + 1);
    for (struct node *node; (node = accept_operator(parser, level)); left = node) {
        node->left = left;
        node->right = parse_arithmetic(parser, level + 1);
    }
    return left;
}

static struct node *parse_not(struct parser *parser)
{
    vm_descend(parser->vm);
    if (parser_accept(parser, "not"))
        return parser_node(parser, NODE_NOT, parse_not(parser));
    struct node *left = parse_arithmetic(parser, LEVEL_SUM);
    struct node *links = NULL;
    for (struct node **tail = &links, *link; (link = accept_operator(parser, LEVEL_COMPARE));) {
        link->right = parse_arithmetic(parser, LEVEL_SUM);
        tail = parser_append(tail, link);
    }
    if (!links)
        return left;
    struct node *chain = parser_node(parser, NODE_COMPARE, left);
    chain->items = links;
    return chain;
}

static struct node *parse_logic(struct parser *parser, const char *word, enum node_kind kind,
                                parse_rule *operand)
{
    struct node *node = operand(parser);
    while (parser_accept(parser, word)) {
        node = parser_node(parser, kind, node);
        node->right = operand(parser);
    }
    return node;
}

static struct node *parse_and(struct parser *parser)
{
    return parse_logic(parser, "and", NODE_AND, parse_not);
}

struct node *parse_or(struct parser *parser)
{
    return parse_logic(parser, "or", NODE_OR, parse_and);
}

struct node *parse_expression(struct parser *parser)
{
    struct node *node = parse_or(parser);
    while (parser_accept(parser, "if")) {
        node = parser_node(parser, NODE_CHOICE, node);
        node->condition = parse_or(parser);
        if (parser_accept(parser, "else"))
            node->right = parse_expression(parser);
    }
    return node;
}

struct node *parse_tuple(struct parser *parser, parse_rule *item)
{
    struct node *first = item(parser);
    if (!token_is(&parser->token, ","))
        return first;
    struct node *tuple = parser_node(parser, NODE_TUPLE, NULL);
    struct node **tail = parser_append(&tuple->items, first);
    while (parser_accept(parser, ",") && parser->token.kind != TOKEN_CLOSE &&
           !token_is(&parser->token, ")") && !token_is(&parser->token, "in"))
        tail = parser_append(tail, item(parser));
    return tuple;
}
