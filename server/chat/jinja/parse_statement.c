/* Tags. Each rule starts after the tag's name and stops before its last closing delimiter. */
#include <string.h>

#include "server/chat/jinja/syntax.h"

static struct node *parse_nodes(struct parser *parser);

static void expect_close(struct parser *parser)
{
    if (parser->token.kind != TOKEN_CLOSE)
        parser_fail(parser, "the end of the tag");
    parser_advance(parser);
}

/* Stops at the name of the tag that ends the body. */
static struct node *parse_body(struct parser *parser)
{
    parser_accept(parser, ":");
    expect_close(parser);
    return parse_nodes(parser);
}

/* A body that `break` and `continue` may, or may not, leave. */
static struct node *parse_body_in(struct parser *parser, bool in_loop)
{
    bool outer = parser->in_loop;
    parser->in_loop = in_loop;
    struct node *body = parse_body(parser);
    parser->in_loop = outer;
    return body;
}

static struct node *parse_target(struct parser *parser)
{
    vm_descend(parser->vm);
    if (parser_accept(parser, "(")) {
        struct node *inner = parse_tuple(parser, parse_target);
        parser_expect(parser, ")");
        return inner;
    }
    struct node *target = parser_node(parser, NODE_NAME, NULL);
    target->value = parser_expect_name(parser);
    if (parser_accept(parser, ".")) {
        target = parser_node(parser, NODE_ATTRIBUTE, target);
        target->value = parser_expect_name(parser);
    }
    return target;
}

static void parse_if(struct parser *parser, struct node *node)
{
    for (;; node = node->otherwise) {
        node->condition = parse_tuple(parser, parse_or);
        node->body = parse_body(parser);
        if (!parser_accept(parser, "elif"))
            break;
        node->otherwise = parser_node(parser, NODE_IF, NULL);
    }
    if (parser_accept(parser, "else"))
        node->otherwise = parse_body(parser);
    parser_expect(parser, "endif");
}

static void parse_for(struct parser *parser, struct node *node)
{
    node->left = parse_tuple(parser, parse_target);
    parser_expect(parser, "in");
    node->right = parse_tuple(parser, parse_or);
    if (parser_accept(parser, "if"))
        node->condition = parse_expression(parser);
    node->recursive = parser_accept(parser, "recursive");
    node->body = parse_body_in(parser, true);
    if (parser_accept(parser, "else"))
        node->otherwise = parse_body_in(parser, parser->in_loop && !node->recursive);
    parser_expect(parser, "endfor");
}

static void parse_capture(struct parser *parser, struct node *node, const char *end)
{
    node->kind = NODE_CAPTURE;
    while (parser_accept(parser, "|"))
        node->right = parse_filter(parser, node->right);
    node->body = parse_body(parser);
    parser_expect(parser, end);
}

static void parse_set(struct parser *parser, struct node *node)
{
    node->left = parse_tuple(parser, parse_target);
    if (parser_accept(parser, "="))
        node->right = parse_tuple(parser, parse_expression);
    else
        parse_capture(parser, node, "endset");
}

static void parse_filter_block(struct parser *parser, struct node *node)
{
    node->right = parse_filter(parser, NULL);
    parse_capture(parser, node, "endfilter");
}

static void parse_with(struct parser *parser, struct node *node)
{
    for (struct node **tail = &node->items; parser->token.kind != TOKEN_CLOSE;) {
        if (node->items)
            parser_expect(parser, ",");
        struct node *binding = parser_node(parser, NODE_SET, parse_tuple(parser, parse_target));
        parser_expect(parser, "=");
        binding->right = parse_expression(parser);
        tail = parser_append(tail, binding);
    }
    node->body = parse_body(parser);
    parser_expect(parser, "endwith");
}

/* Marks the assistant's text for training; here it is only a scope. */
static void parse_generation(struct parser *parser, struct node *node)
{
    node->body = parse_body_in(parser, false);
    parser_expect(parser, "endgeneration");
}

static void parse_parameters(struct parser *parser, struct node *macro)
{
    for (struct node **tail = &macro->items; !parser_accept(parser, ")");) {
        if (macro->items)
            parser_expect(parser, ",");
        struct node *parameter = parser_node(parser, NODE_KEYWORD, NULL);
        parameter->value = parser_expect_name(parser);
        if (parser_accept(parser, "="))
            parameter->left = parse_expression(parser);
        tail = parser_append(tail, parameter);
    }
}

static void parse_macro_body(struct parser *parser, struct node *macro, const char *end)
{
    uint8_t outer = parser->uses;
    parser->uses = 0;
    macro->body = parse_body_in(parser, false);
    macro->uses = parser->uses;
    parser->uses |= outer;
    parser_expect(parser, end);
}

static void parse_macro(struct parser *parser, struct node *node)
{
    node->value = parser_expect_name(parser);
    parser_expect(parser, "(");
    parse_parameters(parser, node);
    parse_macro_body(parser, node, "endmacro");
}

static void parse_call_block(struct parser *parser, struct node *node)
{
    node->left = parser_node(parser, NODE_MACRO, NULL);
    node->left->value = STR(str_borrow(parser->vm, "caller"));
    if (parser_accept(parser, "("))
        parse_parameters(parser, node->left);
    node->right = parse_expression(parser);
    if (node->right->kind != NODE_CALL)
        vm_fail(parser->vm, "'call' needs a macro call");
    parse_macro_body(parser, node->left, "endcall");
}

static void parse_print(struct parser *parser, struct node *node)
{
    node->right = parse_tuple(parser, parse_expression);
}

static void parse_jump(struct parser *parser, struct node *node)
{
    if (!parser->in_loop)
        vm_fail(parser->vm, "'%s' is outside a loop",
                node->kind == NODE_BREAK ? "break" : "continue");
}

static struct node *parse_tag(struct parser *parser)
{
    static const struct {
        const char *name;
        enum node_kind kind;
        void (*parse)(struct parser *parser, struct node *node);
    } tags[] = {
        {"if", NODE_IF, parse_if},
        {"for", NODE_FOR, parse_for},
        {"set", NODE_SET, parse_set},
        {"filter", NODE_CAPTURE, parse_filter_block},
        {"with", NODE_WITH, parse_with},
        {"generation", NODE_WITH, parse_generation},
        {"macro", NODE_MACRO, parse_macro},
        {"call", NODE_CALL_BLOCK, parse_call_block},
        {"print", NODE_PRINT, parse_print},
        {"break", NODE_BREAK, parse_jump},
        {"continue", NODE_CONTINUE, parse_jump},
    };
    int line = parser->token.line;
    const struct str *name = parser_expect_name(parser).str;
    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        if (str_is(name, tags[i].name)) {
            struct node *node = parser_node(parser, tags[i].kind, NULL);
            tags[i].parse(parser, node);
            return node;
        }
    }
    parser->vm->line = line;
    vm_fail(parser->vm, "the tag '%.*s' is not supported", STR_ARGS(name));
}

static bool ends_body(const struct token *token)
{
    return token_is(token, "else") || token_is(token, "elif") ||
           (token->kind == TOKEN_NAME && strncmp(token->value.str->data, "end", 3) == 0);
}

static struct node *parse_nodes(struct parser *parser)
{
    vm_descend(parser->vm);
    struct node *nodes = NULL;
    for (struct node **tail = &nodes; parser->token.kind != TOKEN_END;) {
        struct token token = parser_advance(parser);
        struct node *node;
        if (token.kind == TOKEN_DATA) {
            if (token.value.str->size_bytes == 0)
                continue;
            node = parser_node(parser, NODE_PRINT, NULL);
            node->right = parser_node(parser, NODE_CONSTANT, NULL);
            node->right->value = token.value;
        } else if (token.kind == TOKEN_PRINT_OPEN) {
            node = parser_node(parser, NODE_PRINT, NULL);
            parse_print(parser, node);
            expect_close(parser);
        } else if (ends_body(&parser->token)) {
            break;
        } else {
            node = parse_tag(parser);
            expect_close(parser);
        }
        tail = parser_append(tail, node);
    }
    return nodes;
}

struct node *parse_template(struct vm *vm, const char *source, size_t size_bytes)
{
    struct parser parser = {.vm = vm};
    lexer_start(&parser.lexer, vm, source, size_bytes);
    parser.ahead = lexer_next(&parser.lexer);
    parser_advance(&parser);
    struct node *nodes = parse_nodes(&parser);
    if (parser.token.kind != TOKEN_END)
        vm_fail(vm, "'%.*s' belongs to no open tag", STR_ARGS(parser.token.value.str));
    return shadow_variables(&parser, nodes);
}
