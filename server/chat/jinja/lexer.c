/* Splits a template into text and tokens, with trim_blocks and lstrip_blocks on. */
#include <ctype.h>
#include <string.h>
#include <unictype.h>
#include <unistr.h>

#include "server/chat/jinja/syntax.h"

void lexer_start(struct lexer *lexer, struct vm *vm, const char *source, size_t size_bytes)
{
    if (u8_check((const uint8_t *)source, size_bytes))
        vm_fail(vm, "the template is not valid UTF-8");
    struct object *room = heap_alloc(vm, OBJECT_BYTES, sizeof *room + size_bytes + 1, 0);
    char *text = (char *)(room + 1);
    size_t kept = 0;
    for (size_t i = 0; i < size_bytes; i++) {
        if (source[i] != '\r')
            text[kept++] = source[i];
        else if (i + 1 == size_bytes || source[i + 1] != '\n')
            text[kept++] = '\n';
    }
    if (kept > 0 && text[kept - 1] == '\n')
        text[--kept] = '\0';
    *lexer = (struct lexer){.vm = vm, .source = str_borrow(vm, text), .line = 1};
    lexer->source->size_bytes = kept;
}

static bool skip_text(const struct lexer *lexer, size_t *at, const char *text)
{
    size_t size_bytes = strlen(text);
    if (strncmp(lexer->source->data + *at, text, size_bytes) != 0)
        return false;
    *at += size_bytes;
    return true;
}

static void skip_while(const struct lexer *lexer, size_t *at, bool (*member)(ucs4_t))
{
    for (size_t next = *at;
         next < lexer->source->size_bytes && member(str_next(lexer->source, &next));)
        *at = next;
}

/* Passes the end of a `tag` ('{', '%' or '#') and the white space that it takes with it. */
static bool skip_close(const struct lexer *lexer, size_t *at, char tag)
{
    char close[] = {'-', (char)(tag == '{' ? '}' : tag), '}', '\0'};
    if (skip_text(lexer, at, close)) {
        skip_while(lexer, at, str_char_is_space);
        return true;
    }
    close[0] = '+';
    if (tag != '{' && skip_text(lexer, at, close))
        return true;
    if (!skip_text(lexer, at, close + 1))
        return false;
    if (tag != '{')
        skip_text(lexer, at, "\n");
    return true;
}

/* Where the inside of the tag that opens at `open` starts. */
static size_t tag_inside(const struct lexer *lexer, size_t open)
{
    char sign = lexer->source->data[open + 2];
    return open + 2 + (sign == '-' || sign == '+');
}

/* The text from lexer->at up to the tag at `open`, less the white space that the tag takes. */
static struct str *text_before(struct lexer *lexer, size_t open)
{
    const char *data = lexer->source->data;
    struct str *text = str_view(lexer->vm, lexer->source, lexer->at, open);
    if (open == lexer->source->size_bytes || data[open + 2] == '+')
        return text;
    struct str *stripped = str_strip(lexer->vm, text, NONE, STR_RIGHT);
    if (data[open + 2] == '-')
        return stripped;
    const char *newline = memrchr(text->data, '\n', text->size_bytes);
    size_t line_start = newline ? (size_t)(newline - text->data) + 1 : 0;
    bool starts_line = newline || lexer->at == 0 || data[lexer->at - 1] == '\n';
    if (data[open + 1] != '{' && starts_line && stripped->size_bytes <= line_start)
        text->size_bytes = line_start;
    return text;
}

/* Where `word` and the space after it end, if the block tag at `open` starts with it; else 0. */
static size_t after_block_word(const struct lexer *lexer, size_t open, const char *word)
{
    if (strncmp(lexer->source->data + open, "{%", 2) != 0)
        return 0;
    size_t at = tag_inside(lexer, open);
    skip_while(lexer, &at, str_char_is_space);
    if (!skip_text(lexer, &at, word))
        return 0;
    skip_while(lexer, &at, str_char_is_space);
    return at;
}

static bool open_raw(struct lexer *lexer)
{
    size_t at = after_block_word(lexer, lexer->at, "raw");
    if (!at || !(skip_text(lexer, &at, "%}") ||
                 (lexer->source->data[at] == '-' && skip_close(lexer, &at, '%'))))
        return false;
    lexer->at = at;
    return true;
}

static struct str *read_raw(struct lexer *lexer)
{
    for (size_t open = lexer->at; open < lexer->source->size_bytes; open++) {
        size_t end = after_block_word(lexer, open, "endraw");
        if (end && skip_close(lexer, &end, '%')) {
            struct str *text = text_before(lexer, open);
            lexer->at = end;
            return text;
        }
    }
    vm_fail(lexer->vm, "'raw' has no 'endraw'");
}

static void skip_comment(struct lexer *lexer)
{
    for (lexer->at = tag_inside(lexer, lexer->at); !skip_close(lexer, &lexer->at, '#'); lexer->at++)
        if (lexer->at == lexer->source->size_bytes)
            vm_fail(lexer->vm, "a comment is not closed");
}

static size_t find_tag(const struct lexer *lexer)
{
    const char *data = lexer->source->data;
    size_t at = lexer->at;
    while (
        at < lexer->source->size_bytes &&
        !(data[at] == '{' && (data[at + 1] == '{' || data[at + 1] == '%' || data[at + 1] == '#')))
        at++;
    return at;
}

/* A comment comes out as empty data. */
static struct token outside_tag(struct lexer *lexer)
{
    size_t open = find_tag(lexer);
    if (open > lexer->at) {
        struct str *text = text_before(lexer, open);
        lexer->at = open;
        return (struct token){.kind = TOKEN_DATA, .value = STR(text)};
    }
    if (open_raw(lexer))
        return (struct token){.kind = TOKEN_DATA, .value = STR(read_raw(lexer))};
    if (lexer->source->data[open + 1] == '#') {
        skip_comment(lexer);
        return (struct token){.kind = TOKEN_DATA, .value = STR(str_new(lexer->vm))};
    }
    lexer->tag = lexer->source->data[open + 1];
    lexer->at = tag_inside(lexer, open);
    return (struct token){.kind = lexer->tag == '{' ? TOKEN_PRINT_OPEN : TOKEN_BLOCK_OPEN};
}

static void skip_symbol(struct lexer *lexer)
{
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">="};
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (skip_text(lexer, &lexer->at, pairs[i]))
            return;
    ucs4_t code = str_next(lexer->source, &lexer->at);
    if (code == '(' || code == '[' || code == '{')
        lexer->open_brackets++;
    else if (code == ')' || code == ']' || code == '}')
        lexer->open_brackets--;
}

static struct token inside_tag(struct lexer *lexer)
{
    if (lexer->open_brackets == 0 && skip_close(lexer, &lexer->at, lexer->tag)) {
        lexer->tag = 0;
        return (struct token){.kind = TOKEN_CLOSE};
    }
    size_t start = lexer->at;
    unsigned char first = (unsigned char)lexer->source->data[start];
    if (first == '"' || first == '\'')
        return (struct token){.kind = TOKEN_LITERAL, .value = lexer_string(lexer)};
    if (isdigit(first))
        return (struct token){.kind = TOKEN_LITERAL, .value = lexer_number(lexer)};
    skip_while(lexer, &lexer->at, uc_is_property_xid_continue);
    enum token_kind kind = lexer->at > start ? TOKEN_NAME : TOKEN_SYMBOL;
    if (kind == TOKEN_SYMBOL)
        skip_symbol(lexer);
    return (struct token){.kind = kind,
                          .value = STR(str_view(lexer->vm, lexer->source, start, lexer->at))};
}

struct token lexer_next(struct lexer *lexer)
{
    if (lexer->tag)
        skip_while(lexer, &lexer->at, str_char_is_space);
    for (; lexer->counted_to < lexer->at; lexer->counted_to++)
        lexer->line += lexer->source->data[lexer->counted_to] == '\n';
    lexer->vm->line = lexer->line;
    struct token token = {.kind = TOKEN_END};
    if (lexer->at < lexer->source->size_bytes)
        token = lexer->tag ? inside_tag(lexer) : outside_tag(lexer);
    token.line = lexer->line;
    return token;
}
