/* The token stream that the grammar's rules read. */
#include "server/chat/jinja/syntax.h"

struct token parser_advance(struct parser *parser)
{
    struct token passed = parser->token;
    parser->token = parser->ahead;
    parser->ahead = lexer_next(&parser->lexer);
    parser->vm->line = parser->token.line;
    return passed;
}

bool token_is(const struct token *token, const char *text)
{
    return (token->kind == TOKEN_NAME || token->kind == TOKEN_SYMBOL) &&
           str_is(token->value.str, text);
}

bool parser_accept(struct parser *parser, const char *text)
{
    if (!token_is(&parser->token, text))
        return false;
    parser_advance(parser);
    return true;
}

void parser_fail(struct parser *parser, const char *expected)
{
    if (parser->token.value.type == T_MISSING)
        vm_fail(parser->vm, "expected %s before the end of the %s", expected,
                parser->token.kind == TOKEN_END ? "template" : "tag");
    const struct str *found = print_str(parser->vm, parser->token.value);
    vm_fail(parser->vm, "expected %s, not '%.*s'", expected, STR_ARGS(found));
}

void parser_expect(struct parser *parser, const char *text)
{
    if (!parser_accept(parser, text))
        parser_fail(parser, text);
}

struct value parser_expect_name(struct parser *parser)
{
    if (parser->token.kind != TOKEN_NAME)
        parser_fail(parser, "a name");
    return parser_advance(parser).value;
}

struct node *parser_node(struct parser *parser, enum node_kind kind, struct node *left)
{
    struct node *node = heap_alloc(parser->vm, OBJECT_BYTES, sizeof *node, 0);
    node->kind = kind;
    node->line = parser->token.line;
    node->left = left;
    return node;
}

struct node **parser_append(struct node **tail, struct node *node)
{
    *tail = node;
    return &node->next;
}
