/* Reads GBNF. Steps point to each other by distance, so a run of them can be moved or copied. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistr.h>

#include "base/text.h"
#include "engine/grammar/program.h"
#include "engine/grammar/rules.h"

enum {
    UNBOUNDED = -1,
    ALWAYS_COUNTED_TURNS = 2000, /* libllama counts no more */
    LAST_TOKEN_ID = GRAMMAR_LAST_TOKEN - GRAMMAR_FIRST_TOKEN,
    SHOWN_BYTES = 24,
};

/* The first fault sticks, and the rest of the text then reads as empty. */
struct grammar_reader {
    const char *text, *at;
    const struct grammar_tokens *tokens;
    struct grammar_program *program;
    struct buf rules;
    struct buf class;  /* the ranges of the one that is being read */
    struct buf starts; /* of the alternatives that are being sorted */
    int depth;
    bool failed;
    struct fault *fault;
};

static void give_up(struct grammar_reader *reader)
{
    reader->failed = true;
    reader->at = "";
}

static void refuse(struct grammar_reader *reader, const char *flaw)
{
    if (reader->failed)
        return;
    char cause[256];
    int shown_bytes = (int)MIN(strcspn(reader->at, "\r\n"), SHOWN_BYTES);
    if (shown_bytes)
        (void)snprintf(cause, sizeof cause, "%s, at `%.*s`", flaw, shown_bytes, reader->at);
    else
        (void)snprintf(cause, sizeof cause, "%s, at the end of the line", flaw);
    grammar_refuse(reader->text, reader->at, cause, reader->fault);
    give_up(reader);
}

static bool take(struct grammar_reader *reader, const char *word)
{
    bool found = text_starts_with(reader->at, word);
    reader->at += found ? strlen(word) : 0;
    return found;
}

static void expect(struct grammar_reader *reader, const char *word)
{
    if (take(reader, word))
        return;
    char flaw[32];
    (void)snprintf(flaw, sizeof flaw, "`%s` is missing", word);
    refuse(reader, flaw);
}

/* Past white space and comments. */
static const char *after_space(const char *at, bool over_lines)
{
    for (;;) {
        at += strspn(at, over_lines ? " \t\r\n" : " \t");
        if (*at != '#')
            return at;
        at += strcspn(at, "\r\n");
    }
}

/* A line's end ends a rule, except between parentheses. */
static void skip_space(struct grammar_reader *reader)
{
    reader->at = after_space(reader->at, reader->depth > 0);
}

static int32_t step_count(const struct grammar_reader *reader)
{
    return (int32_t)(reader->program->steps.size_bytes / sizeof(struct grammar_step));
}

static struct grammar_step *step_at(const struct grammar_reader *reader, int32_t index)
{
    return (struct grammar_step *)(void *)reader->program->steps.data + index;
}

/* Returns the new step's index. */
static int32_t emit(struct grammar_reader *reader, enum grammar_action action, int32_t value)
{
    int32_t index = step_count(reader);
    if (reader->failed)
        return index;
    struct grammar_step step = grammar_step_of(action, value);
    if (index < GRAMMAR_STEPS_MAX)
        buf_add(&reader->program->steps, &step, sizeof step);
    if (index < step_count(reader))
        return index;
    if (index < GRAMMAR_STEPS_MAX)
        fault_no_memory(reader->fault);
    else
        fault_invalid(reader->fault, "grammar",
                      "the grammar is too large: with its repetitions spelled out, it may have %d "
                      "parts",
                      GRAMMAR_STEPS_MAX);
    give_up(reader);
    return index;
}

/* Makes the step at `index` lead to the one that comes next. */
static void lead_here(struct grammar_reader *reader, int32_t index, enum grammar_action action)
{
    if (!reader->failed)
        *step_at(reader, index) = grammar_step_of(action, step_count(reader) - index);
}

static uint32_t read_hex(struct grammar_reader *reader, int digits)
{
    char hex[9] = "";
    for (int i = 0; i < digits; i++) {
        if (!isxdigit((unsigned char)*reader->at)) {
            refuse(reader, "an escape has too few hex digits");
            return 0;
        }
        hex[i] = *reader->at++;
    }
    return (uint32_t)strtoul(hex, NULL, 16);
}

/* What is no character comes back as one past the last. */
static uint32_t read_character(struct grammar_reader *reader)
{
    static const char ESCAPES[] = "trn\\\"[]-", MEANINGS[] = "\t\r\n\\\"[]-";
    ucs4_t character = 0;
    if (take(reader, "\\x")) {
        character = read_hex(reader, 2);
    } else if (take(reader, "\\u")) {
        character = read_hex(reader, 4);
    } else if (take(reader, "\\U")) {
        character = read_hex(reader, 8);
    } else if (*reader->at == '\\') {
        const char *escape = reader->at[1] ? strchr(ESCAPES, reader->at[1]) : NULL;
        if (escape) {
            character = (unsigned char)MEANINGS[escape - ESCAPES];
            reader->at += 2;
        } else {
            refuse(reader, "the escape is unknown");
        }
    } else {
        int size_bytes = u8_strmbtouc(&character, (const uint8_t *)reader->at);
        if (size_bytes > 0)
            reader->at += size_bytes;
        else
            refuse(reader, *reader->at ? "the text is not UTF-8" : "a character is missing");
    }
    return MIN(character, GRAMMAR_LAST_CHARACTER + 1);
}

/* False at `end`, which it passes. `opening` is blamed if that never comes. */
static bool goes_on(struct grammar_reader *reader, const char *opening, const char *end)
{
    if (*reader->at)
        return !take(reader, end);
    if (!reader->failed)
        reader->at = opening;
    refuse(reader, *end == '"' ? "a text is never closed" : "a class is never closed");
    return false;
}

static void read_literal(struct grammar_reader *reader)
{
    const char *opening = reader->at++;
    while (goes_on(reader, opening, "\""))
        emit(reader, GRAMMAR_SYMBOL, (int32_t)read_character(reader));
}

static void add_range(struct buf *ranges, uint32_t first, uint32_t last)
{
    if (first <= last && last > 0)
        buf_add(ranges, &(struct grammar_range){first, last}, sizeof(struct grammar_range));
}

static int by_first(const void *left, const void *right)
{
    const struct grammar_range *a = left, *b = right;
    return (a->first > b->first) - (a->first < b->first);
}

/* Emits `class`, or with `negated` what it leaves of `all`, and empties it. */
static void emit_class(struct grammar_reader *reader, bool negated, struct grammar_range all)
{
    struct buf *out = &reader->program->ranges;
    struct grammar_range *ranges = (void *)reader->class.data;
    size_t count = reader->class.size_bytes / sizeof *ranges;
    emit(reader, GRAMMAR_CLASS, (int32_t)(out->size_bytes / sizeof *ranges));
    if (count)
        qsort(ranges, count, sizeof *ranges, by_first);
    for (size_t i = 0; i < count;) {
        struct grammar_range joined = ranges[i];
        for (i++; i < count && ranges[i].first <= joined.last + 1; i++)
            joined.last = MAX(joined.last, ranges[i].last);
        if (!negated)
            add_range(out, joined.first, MIN(joined.last, all.last));
        else if (joined.first > all.first)
            add_range(out, all.first, joined.first - 1);
        all.first = joined.last + 1;
    }
    if (negated)
        add_range(out, all.first, all.last);
    buf_add(out, &(struct grammar_range){0}, sizeof *ranges);
    buf_truncate(&reader->class, 0);
}

static const struct grammar_range ALL_CHARACTERS = {1, GRAMMAR_LAST_CHARACTER};

static void read_class(struct grammar_reader *reader)
{
    const char *opening = reader->at++;
    bool negated = take(reader, "^");
    if (*reader->at == ']')
        refuse(reader, "a class is empty");
    while (goes_on(reader, opening, "]")) {
        const char *start = reader->at;
        uint32_t first = read_character(reader), last = first;
        if (!text_starts_with(reader->at, "-]") && take(reader, "-"))
            last = read_character(reader);
        if (first > last && !reader->failed) {
            reader->at = start;
            refuse(reader, "a range runs backwards");
        }
        add_range(&reader->class, first, last);
    }
    emit_class(reader, negated, ALL_CHARACTERS);
}

/* One above `most` stands for any that is larger. */
static int32_t read_number(struct grammar_reader *reader, int32_t most)
{
    if (!isdigit((unsigned char)*reader->at))
        refuse(reader, "a number is missing");
    int32_t number = 0;
    for (; isdigit((unsigned char)*reader->at); reader->at++)
        number = MIN(number * 10 + (*reader->at - '0'), most + 1);
    return number;
}

static void add_tokens(struct grammar_reader *reader, const char *start, int32_t first,
                       int32_t last)
{
    if (reader->failed)
        return;
    if (first < 0 || first > last || last > LAST_TOKEN_ID) {
        reader->at = start;
        refuse(reader, first > last ? "a range runs backwards" : "the model has no such token");
        return;
    }
    add_range(&reader->class, GRAMMAR_FIRST_TOKEN + (uint32_t)first,
              GRAMMAR_FIRST_TOKEN + (uint32_t)last);
}

/* <[id,id-id]> or <text>; after a "!", any other token. */
static void read_token(struct grammar_reader *reader)
{
    bool negated = take(reader, "!");
    const char *start = reader->at;
    if (take(reader, "<[")) {
        do {
            int32_t first = read_number(reader, LAST_TOKEN_ID);
            int32_t last = take(reader, "-") ? read_number(reader, LAST_TOKEN_ID) : first;
            add_tokens(reader, start, first, last);
        } while (take(reader, ","));
        expect(reader, "]>");
    } else {
        expect(reader, "<");
        reader->at += strcspn(reader->at, ">\n");
        expect(reader, ">");
        int32_t token = 0;
        if (reader->tokens && !reader->failed)
            token =
                reader->tokens->find(reader->tokens->owner, start, (size_t)(reader->at - start));
        add_tokens(reader, start, token, token);
    }
    emit_class(reader, negated, (struct grammar_range){GRAMMAR_FIRST_TOKEN, GRAMMAR_LAST_TOKEN});
    reader->program->has_tokens = true;
}

/* Ends a rule without a name that follows the step `before`. Returns the step that calls it. */
static int32_t call_inner_rule(struct grammar_reader *reader, int32_t before)
{
    lead_here(reader, before, GRAMMAR_JUMP);
    return emit(reader, GRAMMAR_CALL, before + 1 - step_count(reader));
}

/* Makes the steps from `first` on into one, so that repeating a repetition does not multiply. */
static int32_t fold(struct grammar_reader *reader, int32_t first)
{
    int32_t count = step_count(reader) - first;
    if (count == 1)
        return first;
    emit(reader, GRAMMAR_RETURN, 0);
    emit(reader, GRAMMAR_RETURN, 0);
    for (int32_t at = first + count; at > first && !reader->failed; at--) {
        struct grammar_step step = *step_at(reader, at - 1);
        /* What a call leads to lies before `first`, and stays there. */
        *step_at(reader, at) =
            grammar_step_of(step.action, step.value - (step.action == GRAMMAR_CALL));
    }
    return call_inner_rule(reader, first);
}

/* Replaces the last step, which is at `index`, by its turns. */
static void repeat(struct grammar_reader *reader, int32_t index, int32_t min, int32_t max)
{
    if (reader->failed)
        return;
    struct grammar_step item = *step_at(reader, index);
    buf_truncate(&reader->program->steps, (size_t)index * sizeof item);
    /* Programs write a type's largest number for "no limit". */
    if (max > ALWAYS_COUNTED_TURNS && max > min && index + 2 * max > GRAMMAR_STEPS_MAX / 2)
        max = UNBOUNDED;
    int32_t turns = max == UNBOUNDED ? min + 1 : max;
    int32_t end = index + min + 2 * (turns - min) + (max == UNBOUNDED);
    for (int32_t turn = 0; turn < turns && !reader->failed; turn++) {
        if (turn >= min)
            emit(reader, GRAMMAR_FORK, end - step_count(reader));
        int32_t moved = item.action == GRAMMAR_CALL ? step_count(reader) - index : 0;
        emit(reader, item.action, item.value - moved);
    }
    if (max == UNBOUNDED)
        emit(reader, GRAMMAR_JUMP, -2);
}

/* False if no *, +, ? or {min,max} comes next. */
static bool read_turns(struct grammar_reader *reader, int32_t *min, int32_t *max)
{
    const char *start = reader->at;
    *min = *start == '+';
    *max = *start == '?' ? 1 : UNBOUNDED;
    if (!take(reader, "{"))
        return take(reader, "*") || take(reader, "+") || take(reader, "?");
    skip_space(reader);
    *min = *max = read_number(reader, GRAMMAR_STEPS_MAX);
    skip_space(reader);
    if (take(reader, ",")) {
        skip_space(reader);
        *max = *reader->at == '}' ? UNBOUNDED : read_number(reader, GRAMMAR_STEPS_MAX);
        skip_space(reader);
    }
    expect(reader, "}");
    if (*max != UNBOUNDED && *max < *min && !reader->failed) {
        reader->at = start;
        refuse(reader, "a repetition's limits run backwards");
    }
    return true;
}

/* -1 if the step at `index` takes no single symbol. */
static int32_t symbol_at(const struct grammar_reader *reader, int32_t index)
{
    const struct grammar_step *step = step_at(reader, index);
    return step->action == GRAMMAR_SYMBOL ? step->value : -1;
}

static bool take_the_same(const struct grammar_reader *reader, int32_t a, int32_t b)
{
    return symbol_at(reader, a) >= 0 && symbol_at(reader, a) == symbol_at(reader, b);
}

static int by_beginning(const void *left, const void *right, void *reader)
{
    int32_t a = *(const int32_t *)left, b = *(const int32_t *)right;
    for (; take_the_same(reader, a, b); a++)
        b++;
    return symbol_at(reader, a) - symbol_at(reader, b);
}

/* Takes the symbols of the sorted alternatives at `starts`, from `depth` on, once for all that have
 * them, and jumps into each where it stands alone. To recurse n deep takes n * n / 2 symbols. */
static void emit_tree(struct grammar_reader *reader, const int32_t *starts, size_t count,
                      int32_t depth)
{
    for (size_t first = 0, end = 1; first < count; first = end++) {
        while (end < count && take_the_same(reader, starts[first] + depth, starts[end] + depth))
            end++;
        int32_t fork = end < count ? emit(reader, GRAMMAR_FORK, 0) : -1;
        if (end - first == 1) {
            emit(reader, GRAMMAR_JUMP, starts[first] + depth - step_count(reader));
        } else {
            int32_t shared = depth;
            for (; take_the_same(reader, starts[first] + shared, starts[end - 1] + shared);
                 shared++)
                emit(reader, GRAMMAR_SYMBOL, symbol_at(reader, starts[first] + shared));
            emit_tree(reader, starts + first, end - first, shared);
        }
        if (fork >= 0)
            lead_here(reader, fork, GRAMMAR_FORK);
    }
}

/* Lets the alternatives that were just read from `entry` on share the text that they begin with, so
 * that a list of thousands is one reading. */
static void share_beginnings(struct grammar_reader *reader, int32_t entry)
{
    if (reader->failed || step_at(reader, entry)->action != GRAMMAR_FORK)
        return;
    buf_truncate(&reader->starts, 0);
    for (int32_t fork = entry;; fork += step_at(reader, fork)->value) {
        buf_add(&reader->starts, &(int32_t){fork + 1}, sizeof(int32_t));
        if (step_at(reader, fork)->action != GRAMMAR_FORK)
            break;
    }
    if (reader->starts.failed) {
        give_up(reader);
        return;
    }
    int32_t *starts = (void *)reader->starts.data;
    size_t count = reader->starts.size_bytes / sizeof *starts, at = 1;
    qsort_r(starts, count, sizeof *starts, by_beginning, reader);
    while (at < count && !take_the_same(reader, starts[at - 1], starts[at]))
        at++;
    if (at == count)
        return;
    lead_here(reader, entry, GRAMMAR_JUMP);
    emit_tree(reader, starts, count, 0);
}

static void read_alternatives(struct grammar_reader *reader);

static int32_t read_group(struct grammar_reader *reader)
{
    if (++reader->depth > GRAMMAR_NESTING_MAX)
        refuse(reader, "the parentheses are nested too deeply");
    int32_t before = emit(reader, GRAMMAR_JUMP, 0);
    if (take(reader, "("))
        read_alternatives(reader);
    expect(reader, ")");
    reader->depth--;
    return call_inner_rule(reader, before);
}

/* Returns the first of the steps that a repetition would apply to, or -1 if no item comes next. */
static int32_t read_item(struct grammar_reader *reader)
{
    int32_t first = step_count(reader);
    size_t name_bytes = grammar_name_bytes(reader->at);
    if (name_bytes) {
        const char *name = reader->at;
        reader->at += name_bytes;
        emit(reader, GRAMMAR_NAME, (int32_t)(name - reader->text));
    } else if (*reader->at == '(') {
        return read_group(reader);
    } else if (*reader->at == '"') {
        read_literal(reader);
    } else if (*reader->at == '[') {
        read_class(reader);
    } else if (*reader->at == '<' || *reader->at == '!') {
        read_token(reader);
    } else if (take(reader, ".")) {
        emit_class(reader, true, ALL_CHARACTERS);
    } else {
        return -1;
    }
    return first;
}

static void read_alternatives(struct grammar_reader *reader)
{
    int32_t entry = step_count(reader);
    for (;;) {
        int32_t fork = emit(reader, GRAMMAR_JUMP, 1);
        reader->at = after_space(reader->at, true);
        for (int32_t first; (first = read_item(reader)) >= 0;) {
            skip_space(reader);
            for (int32_t min, max; read_turns(reader, &min, &max); skip_space(reader)) {
                first = fold(reader, first);
                repeat(reader, first, min, max);
            }
        }
        emit(reader, GRAMMAR_RETURN, 0);
        const char *next = after_space(reader->at, true);
        if (*next != '|')
            break;
        reader->at = next + 1;
        lead_here(reader, fork, GRAMMAR_FORK);
    }
    share_beginnings(reader, entry);
}

static void read_rule(struct grammar_reader *reader)
{
    struct grammar_rule rule = {reader->at, step_count(reader)};
    reader->at += grammar_name_bytes(rule.name);
    if (reader->at == rule.name)
        refuse(reader, "a rule's name is missing");
    buf_add(&reader->rules, &rule, sizeof rule);
    skip_space(reader);
    expect(reader, "::=");
    read_alternatives(reader);
    if (*reader->at && *reader->at != '\r' && *reader->at != '\n')
        refuse(reader, "the rule cannot go on in this way");
}

int grammar_compile(const char *text, const struct grammar_tokens *tokens,
                    struct grammar_program *out, struct fault *fault)
{
    *out = (struct grammar_program){0};
    struct grammar_reader reader = {.text = text,
                                    .at = text + text_bom_bytes(text),
                                    .tokens = tokens,
                                    .program = out,
                                    .fault = fault};
    while (*(reader.at = after_space(reader.at, true)))
        read_rule(&reader);
    int result = -1;
    if (reader.rules.failed || reader.class.failed || reader.starts.failed || out->ranges.failed)
        fault_no_memory(fault);
    else if (!reader.failed)
        result = grammar_link(out, text, (void *)reader.rules.data,
                              reader.rules.size_bytes / sizeof(struct grammar_rule), fault);
    buf_free(&reader.rules);
    buf_free(&reader.class);
    buf_free(&reader.starts);
    return result;
}

void grammar_program_free(struct grammar_program *program)
{
    buf_free(&program->steps);
    buf_free(&program->ranges);
}
