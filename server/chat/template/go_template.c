#include "server/chat/template/go_template.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"

#define BLANKS " \t\r\n"
#define WORD_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

enum {
    BLOCKS_MAX = 32,
    PARENTHESES_MAX = 16,
};

/* What Ollama hands a template: neighbours of one role are one message. */
static const char gather_messages[] =
    "{% set go = namespace(system=[], messages=[], turns=[], s='', p='', r='') %}"
    "{% for m in messages %}"
    "{% set text = m.content or '' %}"
    "{% if m.role == 'system' %}{% set go.system = go.system + [text] %}{% endif %}"
    "{% if go.messages and go.messages[-1].Role == m.role and m.role != 'tool' %}"
    "{% set text = go.messages[-1].Content + '\\n\\n' + text %}"
    "{% set go.messages = go.messages[:-1] %}"
    "{% endif %}"
    "{% set go.messages = go.messages + "
    "[{'Role': m.role, 'Content': text, 'Thinking': m.reasoning_content or ''}] %}"
    "{% endfor %}";

/* As in Ollama, a model that can think does unless it is told otherwise. */
#define THINKING "'Think': enable_thinking | default(true), 'IsThinkSet': true"

static const char open_whole[] = "{% for dot0 in [{'System': go.system | join('\\n\\n'), "
                                 "'Messages': go.messages, 'Response': '', " THINKING "}] %}";

/* A template that does not read .Messages is rendered once for each turn. */
#define END_TURN                                                                                   \
    "{% set go.turns = go.turns + [{'System': go.s, 'Prompt': go.p, 'Response': go.r, " THINKING   \
    "}] %}"
static const char open_turns[] =
    "{% for m in go.messages %}"
    "{% if (m.Role == 'system' and go.p) or (m.Role != 'assistant' and go.r) %}" END_TURN
    "{% set go.s = '' %}{% set go.p = '' %}{% set go.r = '' %}"
    "{% endif %}"
    "{% if m.Role == 'system' %}{% set go.s = m.Content %}"
    "{% elif m.Role == 'user' %}{% set go.p = m.Content %}"
    "{% elif m.Role == 'assistant' %}{% set go.r = m.Content %}{% endif %}"
    "{% endfor %}" END_TURN "{% for dot0 in go.turns %}"
    "{% set is_open = loop.last and (add_generation_prompt or not dot0.Response) %}";

struct block {
    bool is_loop;
    int outer_dot;
};

/* The first failure sticks. */
struct translator {
    const char *at;
    struct buf *out;
    const char *flaw;
    bool by_turns;
    bool past_response; /* the last turn stops where the answer goes */
    int dot;            /* the number of the variable that stands for "." */
    struct block blocks[BLOCKS_MAX];
    int block_count, parentheses;
};

static void write_call(struct translator *go);

static void refuse(struct translator *go, const char *flaw)
{
    go->flaw = go->flaw ? go->flaw : flaw;
}

static bool take(struct translator *go, const char *mark)
{
    go->at += strspn(go->at, BLANKS);
    if (!text_starts_with(go->at, mark) ||
        (isalpha((unsigned char)*mark) && strspn(go->at, WORD_LETTERS) != strlen(mark)))
        return false;
    go->at += strlen(mark);
    return true;
}

static bool has_operand(struct translator *go)
{
    go->at += strspn(go->at, BLANKS);
    return !go->flaw && !strchr(")|}", *go->at) && !text_starts_with(go->at, "-}}");
}

static void write_quoted(struct translator *go, const char *text, size_t size_bytes)
{
    buf_putc(go->out, '\'');
    for (const char *end = text + size_bytes; text < end; text++) {
        if (strchr("'\\\n\r{}%#", *text))
            buf_printf(go->out, "\\x%02x", *text);
        else
            buf_putc(go->out, *text);
    }
    buf_putc(go->out, '\'');
}

/* Between double quotes, both languages have C's escapes. */
static void write_string(struct translator *go)
{
    const char *start = go->at, *end = start + 1;
    while (*end && *end != *start)
        end += *start == '"' && *end == '\\' && end[1] ? 2 : 1;
    if (!*end)
        refuse(go, "a string has no end");
    else if (*start == '"')
        buf_add(go->out, start, (size_t)(end + 1 - start));
    else
        write_quoted(go, start + 1, (size_t)(end - start - 1));
    go->at = end + (*end != '\0');
}

static void copy_word(struct translator *go)
{
    size_t size_bytes = strspn(go->at, WORD_LETTERS);
    buf_add(go->out, go->at, size_bytes);
    go->at += size_bytes;
}

static void write_parenthesised(struct translator *go)
{
    if (++go->parentheses > PARENTHESES_MAX)
        refuse(go, "its parentheses are nested too deeply");
    else
        write_call(go);
    go->parentheses--;
    if (!take(go, ")"))
        refuse(go, "a parenthesis is not closed");
}

static void write_operand(struct translator *go)
{
    if (!has_operand(go)) {
        refuse(go, "a value is missing");
    } else if (*go->at == '"' || *go->at == '`') {
        write_string(go);
    } else if (take(go, "(")) {
        write_parenthesised(go);
    } else if (*go->at == '.') {
        buf_printf(go->out, "dot%d", go->dot);
        go->at += !isalpha((unsigned char)go->at[1]);
    } else if (take(go, "$")) {
        buf_puts(go->out, strspn(go->at, WORD_LETTERS) ? "go.v_" : "dot0");
        copy_word(go);
    } else if (take(go, "nil")) {
        buf_puts(go->out, "none");
    } else if (isalnum((unsigned char)go->at[*go->at == '-'])) {
        buf_puts(go->out, take(go, "-") ? "-" : "");
        copy_word(go); /* a number, true or false */
    } else {
        refuse(go, "it has an unknown kind of value");
    }
    while (*go->at == '.' && isalpha((unsigned char)go->at[1])) {
        buf_putc(go->out, *go->at++);
        copy_word(go);
    }
}

/* Jinja for a function: what goes before its arguments, after the first, between the others, and
 * after the last. */
static const struct function {
    const char *name, *open, *second, *between, *close;
} functions[] = {
    {"and", "(", " and ", " and ", ")"},
    {"or", "(", " or ", " or ", ")"},
    {"not", "(not ", "", "", ")"},
    {"eq", "(", " in [", ", ", "])"},
    {"ne", "(", " != ", "", ")"},
    {"lt", "(", " < ", "", ")"},
    {"le", "(", " <= ", "", ")"},
    {"gt", "(", " > ", "", ")"},
    {"ge", "(", " >= ", "", ")"},
    {"len", "(", "", "", " | length)"},
    {"index", "(", "[", "][", "])"},
    {"slice", "(", "[", ":", ":])"},
    {"json", "(", "", "", " | tojson(separators=(',', ':')))"},
    {"print", "(", " ~ ", " ~ ", ")"},
    {"currentDate", "strftime_now('%Y-%m-%d'", "", "", ")"},
};

static void write_arguments(struct translator *go, const struct function *function)
{
    buf_puts(go->out, function->open);
    for (int count = 0; has_operand(go); count++) {
        if (count)
            buf_puts(go->out, count == 1 ? function->second : function->between);
        write_operand(go);
    }
    buf_puts(go->out, function->close);
}

static void write_call(struct translator *go)
{
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        if (take(go, functions[i].name)) {
            write_arguments(go, &functions[i]);
            return;
        }
    }
    const char *start = go->at;
    bool is_value =
        !isalpha((unsigned char)*start) || take(go, "true") || take(go, "false") || take(go, "nil");
    go->at = start;
    if (is_value) {
        write_operand(go);
        return;
    }
    buf_puts(go->out, "(raise_exception('roomd lacks the function ");
    copy_word(go);
    write_arguments(go, &(struct function){"", " of the TEMPLATE') or [", ", ", ", ", "])"});
}

static void open_output(struct translator *go)
{
    buf_puts(go->out, go->past_response ? "{{ '' if is_open else " : "{{ ");
}

/* The size of the variable at `at`, with its '$', or 0. */
static int variable_bytes(const char *at)
{
    size_t size_bytes = *at == '$' ? strspn(at + 1, WORD_LETTERS) : 0;
    return size_bytes ? (int)size_bytes + 1 : 0;
}

/* Takes "$a :=", "$a =" or "$a, $b :=", and returns how many variables that names. */
static int take_variables(struct translator *go, const char *out[2])
{
    const char *start = go->at;
    int count = 0;
    while (count < 2 && (!count || take(go, ",")) && has_operand(go) && variable_bytes(go->at)) {
        out[count++] = go->at;
        go->at += variable_bytes(go->at);
    }
    if (count && (take(go, ":=") || take(go, "=")))
        return count;
    go->at = start;
    return 0;
}

static void open_assignment(struct translator *go, const char *variable)
{
    buf_printf(go->out, "{%% set go.v_%.*s = ", variable_bytes(variable) - 1, variable + 1);
}

static bool push_block(struct translator *go, bool is_loop)
{
    if (go->block_count == BLOCKS_MAX) {
        refuse(go, "its blocks are nested too deeply");
        return false;
    }
    go->blocks[go->block_count++] = (struct block){is_loop, go->dot};
    return true;
}

static void write_condition(struct translator *go, const char *tag)
{
    buf_printf(go->out, "{%% %s ", tag);
    write_call(go);
    buf_puts(go->out, " %}");
}

/* `range` and `with`, which give "." another meaning. */
static void write_scope(struct translator *go, bool is_loop)
{
    const char *variables[2];
    int count = take_variables(go, variables);
    if (!push_block(go, is_loop))
        return;
    int dot = go->block_count;
    buf_printf(go->out, is_loop ? "{%% for dot%d in (" : "{%% set dot%d = (", dot);
    write_call(go);
    if (is_loop)
        buf_puts(go->out, " or []) %}");
    else
        buf_printf(go->out, ") %%}{%% if dot%d %%}", dot);
    go->dot = dot;
    if (count == 2) {
        open_assignment(go, variables[0]);
        buf_puts(go->out, "loop.index0 %}");
    }
    if (count) {
        open_assignment(go, variables[count - 1]);
        buf_printf(go->out, "dot%d %%}", dot);
    }
}

static void write_else_or_end(struct translator *go, bool is_end)
{
    if (!go->block_count) {
        refuse(go, "an 'else' or 'end' belongs to no block");
        return;
    }
    const struct block *block = &go->blocks[go->block_count - 1];
    go->dot = block->outer_dot;
    go->block_count -= is_end;
    if (is_end)
        buf_puts(go->out, block->is_loop ? "{% endfor %}" : "{% endif %}");
    else if (take(go, "if"))
        write_condition(go, "elif");
    else
        buf_puts(go->out, "{% else %}");
}

static void write_value(struct translator *go)
{
    const char *variables[2];
    bool assigns = take_variables(go, variables) > 0;
    const char *start = go->at;
    if (assigns)
        open_assignment(go, variables[0]);
    else
        open_output(go);
    write_call(go);
    buf_puts(go->out, assigns ? " %}" : " }}");
    go->past_response |=
        go->by_turns && memmem(start, (size_t)(go->at - start), ".Response", strlen(".Response"));
}

static void write_action(struct translator *go)
{
    if (take(go, "/*")) {
        const char *end = strstr(go->at, "*/");
        go->at = end ? end + strlen("*/") : strchr(go->at, '\0');
    } else if (take(go, "if")) {
        if (push_block(go, false))
            write_condition(go, "if");
    } else if (take(go, "range")) {
        write_scope(go, true);
    } else if (take(go, "with")) {
        write_scope(go, false);
    } else if (take(go, "else")) {
        write_else_or_end(go, false);
    } else if (take(go, "end")) {
        write_else_or_end(go, true);
    } else if (take(go, "break")) {
        buf_puts(go->out, "{% break %}");
    } else if (take(go, "continue")) {
        buf_puts(go->out, "{% continue %}");
    } else {
        write_value(go);
    }
    if (take(go, "-}}"))
        go->at += strspn(go->at, BLANKS);
    else if (!take(go, "}}"))
        refuse(go, *go->at == '|' ? "it has a pipeline" : "an action does not end where it should");
}

/* Up to the next action, which it opens. False at the end. */
static bool write_text(struct translator *go)
{
    const char *action = strstr(go->at, "{{");
    const char *end = action ? action : strchr(go->at, '\0');
    bool trims = action && action[2] == '-' && isspace((unsigned char)action[3]);
    while (trims && end > go->at && strchr(BLANKS, end[-1]))
        end--;
    if (end > go->at) {
        open_output(go);
        write_quoted(go, go->at, (size_t)(end - go->at));
        buf_puts(go->out, " }}");
    }
    go->at = action ? action + strlen("{{") + trims : end;
    return action != NULL;
}

int go_template_translate(const char *source, struct buf *out, struct fault *fault)
{
    struct translator go = {.at = source + text_bom_bytes(source),
                            .out = out,
                            .by_turns = !strstr(source, ".Messages")};
    buf_puts(out, gather_messages);
    buf_puts(out, go.by_turns ? open_turns : open_whole);
    while (!go.flaw && write_text(&go))
        write_action(&go);
    if (go.block_count)
        refuse(&go, "a block has no 'end'");
    if (go.by_turns && !go.past_response)
        buf_puts(out, "{{ dot0.Response }}");
    buf_puts(out, "{% endfor %}");
    if (go.flaw)
        return fault_set(fault, FAULT_INVALID, "%s, at byte %td", go.flaw, go.at - source);
    return out->failed ? fault_no_memory(fault) : 0;
}
