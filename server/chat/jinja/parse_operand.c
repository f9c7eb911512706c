/* Literals and names, and what may follow them: subscripts, calls, filters and tests. */
#include "server/chat/jinja/builtin.h"

static struct node *constant(struct parser *parser, struct value value)
{
    struct node *node = parser_node(parser, NODE_CONSTANT, NULL);
    node->value = value;
    return node;
}

/* Items between commas, up to and including `close`. An item may be a chain of two. */
static struct node *parse_items(struct parser *parser, parse_rule *item, const char *close)
{
    struct node *items = NULL;
    for (struct node **tail = &items; !token_is(&parser->token, close);) {
        for (*tail = item(parser); *tail;)
            tail = &(*tail)->next;
        if (!parser_accept(parser, ","))
            break;
    }
    parser_expect(parser, close);
    return items;
}

static struct node *parse_entry(struct parser *parser)
{
    struct node *key = parse_expression(parser);
    parser_expect(parser, ":");
    key->next = parse_expression(parser);
    return key;
}

static struct node *parse_argument(struct parser *parser)
{
    if (parser_accept(parser, "*"))
        return parser_node(parser, NODE_SPREAD, parse_expression(parser));
    if (parser_accept(parser, "**"))
        return parser_node(parser, NODE_SPREAD_NAMED, parse_expression(parser));
    if (!token_is(&parser->ahead, "=") || parser->token.kind != TOKEN_NAME)
        return parse_expression(parser);
    struct node *node = parser_node(parser, NODE_KEYWORD, NULL);
    node->value = parser_expect_name(parser);
    parser_expect(parser, "=");
    node->left = parse_expression(parser);
    return node;
}

static struct node *parse_name(struct parser *parser)
{
    struct node *node = constant(parser, parser_advance(parser).value);
    const struct str *name = node->value.str;
    if (str_is(name, "true") || str_is(name, "True"))
        node->value = BOOL(true);
    else if (str_is(name, "false") || str_is(name, "False"))
        node->value = BOOL(false);
    else if (str_is(name, "none") || str_is(name, "None"))
        node->value = NONE;
    else
        node->kind = NODE_NAME;
    parser->uses |= (str_is(name, "caller") ? USES_CALLER : 0) |
                    (str_is(name, "varargs") ? USES_VARARGS : 0) |
                    (str_is(name, "kwargs") ? USES_KWARGS : 0);
    return node;
}

static struct node *parse_primary(struct parser *parser)
{
    if (parser->token.kind == TOKEN_NAME)
        return parse_name(parser);
    if (parser->token.kind == TOKEN_LITERAL) {
        struct value value = parser_advance(parser).value;
        while (value.type == T_STR && parser->token.kind == TOKEN_LITERAL &&
               parser->token.value.type == T_STR)
            str_add(parser->vm, value.str, parser_advance(parser).value.str);
        return constant(parser, value);
    }
    struct node *node;
    if (parser_accept(parser, "[")) {
        node = parser_node(parser, NODE_LIST, NULL);
        node->items = parse_items(parser, parse_expression, "]");
    } else if (parser_accept(parser, "{")) {
        node = parser_node(parser, NODE_DICT, NULL);
        node->items = parse_items(parser, parse_entry, "}");
    } else if (parser_accept(parser, "(")) {
        node = token_is(&parser->token, ")") ? parser_node(parser, NODE_TUPLE, NULL)
                                             : parse_tuple(parser, parse_expression);
        parser_expect(parser, ")");
    } else {
        parser_fail(parser, "an expression");
    }
    return node;
}

static struct node *parse_bound(struct parser *parser)
{
    bool left_out = token_is(&parser->token, ":") || token_is(&parser->token, "]");
    return left_out ? constant(parser, NONE) : parse_expression(parser);
}

static struct node *parse_subscript(struct parser *parser, struct node *subject)
{
    struct node *node = parser_node(parser, NODE_INDEX, subject);
    struct node *first = parse_bound(parser);
    if (parser_accept(parser, ":")) {
        node->kind = NODE_SLICE;
        node->items = first;
        first->next = parse_bound(parser);
        first->next->next =
            parser_accept(parser, ":") ? parse_bound(parser) : constant(parser, NONE);
    } else {
        node->right = first;
    }
    parser_expect(parser, "]");
    return node;
}

static struct node *parse_member(struct parser *parser, struct node *subject)
{
    struct node *node = parser_node(parser, NODE_ATTRIBUTE, subject);
    if (parser->token.value.type == T_INT) {
        node->kind = NODE_INDEX;
        node->right = constant(parser, parser_advance(parser).value);
    } else {
        node->value = parser_expect_name(parser);
    }
    return node;
}

static struct node *parse_call(struct parser *parser, struct node *callee)
{
    struct node *node = parser_node(parser, NODE_CALL, callee);
    node->items = parse_items(parser, parse_argument, ")");
    return node;
}

static struct node *parse_postfix(struct parser *parser, struct node *node)
{
    for (;;) {
        if (parser_accept(parser, "."))
            node = parse_member(parser, node);
        else if (parser_accept(parser, "["))
            node = parse_subscript(parser, node);
        else if (parser_accept(parser, "("))
            node = parse_call(parser, node);
        else
            return node;
    }
}

struct node *parse_filter(struct parser *parser, struct node *subject)
{
    struct node *node = parser_node(parser, NODE_FILTER, subject);
    node->value = parser_expect_name(parser);
    node->builtin = builtin_filter(node->value.str);
    if (parser_accept(parser, "("))
        node->items = parse_items(parser, parse_argument, ")");
    return node;
}

/* As in `n is divisibleby 3`. */
static bool starts_bare_argument(const struct token *token)
{
    if (token->kind == TOKEN_NAME)
        return !token_is(token, "else") && !token_is(token, "or") && !token_is(token, "and");
    return token->kind == TOKEN_LITERAL || token_is(token, "[") || token_is(token, "{");
}

static struct node *parse_test(struct parser *parser, struct node *subject)
{
    bool negated = parser_accept(parser, "not");
    struct node *node = parser_node(parser, NODE_TEST, subject);
    node->value = parser_expect_name(parser);
    node->builtin = builtin_find(jinja_tests, node->value.str);
    if (parser_accept(parser, "("))
        node->items = parse_items(parser, parse_argument, ")");
    else if (starts_bare_argument(&parser->token))
        node->items = parse_postfix(parser, parse_primary(parser));
    return negated ? parser_node(parser, NODE_NOT, node) : node;
}

static struct node *parse_signed(struct parser *parser)
{
    vm_descend(parser->vm);
    bool minus = parser_accept(parser, "-");
    if (!minus && !parser_accept(parser, "+"))
        return parse_postfix(parser, parse_primary(parser));
    struct node *node = parser_node(parser, NODE_SIGN, parse_signed(parser));
    node->operation = minus ? OP_SUBTRACT : OP_ADD;
    return node;
}

struct node *parse_operand(struct parser *parser)
{
    struct node *node = parse_signed(parser);
    for (;;) {
        if (parser_accept(parser, "|"))
            node = parse_filter(parser, node);
        else if (parser_accept(parser, "is"))
            node = parse_test(parser, node);
        else if (parser_accept(parser, "("))
            node = parse_call(parser, node);
        else
            return node;
    }
}
