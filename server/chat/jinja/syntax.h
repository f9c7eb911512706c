/* Tokens and the syntax tree. */
#ifndef SERVER_CHAT_JINJA_SYNTAX_H
#define SERVER_CHAT_JINJA_SYNTAX_H

#include "server/chat/jinja/str.h"

enum token_kind {
    TOKEN_END,
    TOKEN_DATA,
    TOKEN_PRINT_OPEN,
    TOKEN_BLOCK_OPEN,
    TOKEN_CLOSE,
    TOKEN_NAME,
    TOKEN_SYMBOL,
    TOKEN_LITERAL
};

struct token {
    enum token_kind kind;
    int line;
    struct value value; /* a string, but for a number literal; missing where there is no text */
};

struct lexer {
    struct vm *vm;
    struct str *source; /* a NUL follows it */
    size_t at, counted_to;
    int line;
    char tag; /* '{' or '%' inside a tag, else 0 */
    int open_brackets;
};

/* Copies the source, with its line ends normalised. */
void lexer_start(struct lexer *lexer, struct vm *vm, const char *source, size_t size_bytes);
struct token lexer_next(struct lexer *lexer);
/* Read the literal at lexer->at. */
struct value lexer_string(struct lexer *lexer);
struct value lexer_number(struct lexer *lexer);

enum operation {
    OP_ADD,
    OP_SUBTRACT,
    OP_CONCAT,
    OP_MULTIPLY,
    OP_DIVIDE,
    OP_FLOOR_DIVIDE,
    OP_MODULO,
    OP_POWER,
    OP_EQUAL,
    OP_UNEQUAL,
    OP_LESS,
    OP_AT_MOST,
    OP_GREATER,
    OP_AT_LEAST,
    OP_IN,
    OP_NOT_IN,
};

/* Each comment lists the fields in use. `items` and the bodies are chains, linked by `next`. */
enum node_kind {
    NODE_CONSTANT,  /* value */
    NODE_NAME,      /* value */
    NODE_LIST,      /* items */
    NODE_TUPLE,     /* items */
    NODE_DICT,      /* items: key, value, key, ... */
    NODE_ATTRIBUTE, /* left.value */
    NODE_INDEX,     /* left[right] */
    NODE_SLICE,     /* left[items: start, stop, step] */
    NODE_CALL,      /* left(items) */
    NODE_FILTER,    /* left|value(items); builtin is NULL if unknown; no left at a block's filter */
    NODE_TEST,      /* left is value(items); builtin */
    NODE_KEYWORD,   /* value=left; in a macro's parameters, left may be NULL */
    NODE_SPREAD,    /* *left */
    NODE_SPREAD_NAMED, /* **left */
    NODE_NOT,          /* left */
    NODE_SIGN,         /* operation left */
    NODE_BINARY,       /* left operation right */
    NODE_COMPARE,      /* left, then items that each hold an operation and a right */
    NODE_AND,          /* left, right */
    NODE_OR,           /* left, right */
    NODE_CHOICE,       /* left if condition else right */

    NODE_PRINT,      /* right */
    NODE_IF,         /* condition, body, otherwise */
    NODE_FOR,        /* for left in right if condition: body, otherwise; recursive */
    NODE_SET,        /* left = right */
    NODE_CAPTURE,    /* body, through the filters in right, assigned to left or else printed */
    NODE_WITH,       /* items: NODE_SETs; body */
    NODE_MACRO,      /* value(items): body; uses */
    NODE_CALL_BLOCK, /* right, with the NODE_MACRO in left as its caller */
    NODE_BREAK,
    NODE_CONTINUE,
};

/* The special names that a macro's body mentions. */
enum {
    USES_CALLER = 1,
    USES_VARARGS = 2,
    USES_KWARGS = 4
};

struct node {
    struct object object;
    enum node_kind kind;
    enum operation operation;
    int line;
    uint8_t uses;
    bool recursive;
    struct value value;
    const struct builtin *builtin;
    struct node *left, *right, *condition, *items, *body, *otherwise, *next;
};

struct parser {
    struct vm *vm;
    struct lexer lexer;
    struct token token, ahead;
    uint8_t uses;
    bool in_loop;
};

/* ---- parser.c. `text` is the spelling of a name or symbol. ---- */

struct token parser_advance(struct parser *parser);
bool token_is(const struct token *token, const char *text);
bool parser_accept(struct parser *parser, const char *text);
void parser_expect(struct parser *parser, const char *text);
struct value parser_expect_name(struct parser *parser);
_Noreturn void parser_fail(struct parser *parser, const char *expected);
struct node *parser_node(struct parser *parser, enum node_kind kind, struct node *left);
/* Puts `node` at *tail and returns the new tail. */
struct node **parser_append(struct node **tail, struct node *node);

/* ---- parse_expression.c, parse_operand.c ---- */

typedef struct node *parse_rule(struct parser *parser);

struct node *parse_expression(struct parser *parser);
/* An expression that leaves a following `if` alone. */
struct node *parse_or(struct parser *parser);
struct node *parse_operand(struct parser *parser);
/* One `item`, or a tuple of them if there is a comma. */
struct node *parse_tuple(struct parser *parser, parse_rule *item);
/* What follows a `|`. */
struct node *parse_filter(struct parser *parser, struct node *subject);

/* ---- parse_statement.c ---- */

struct node *parse_template(struct vm *vm, const char *source, size_t size_bytes);

/* ---- shadow.c ---- */

/* `nodes`, after statements that hide the variables which the template replaces. */
struct node *shadow_variables(struct parser *parser, struct node *nodes);

#endif
