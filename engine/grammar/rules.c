#include "engine/grammar/rules.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/account.h"

enum {
    SHOWN_NAME_BYTES = 64,
    LEAVE = -1, /* in place of a step: the walk of that rule is over */
};

/* What the search for left recursion knows of a step. All but PASSED are for a rule's first. */
enum {
    PASSED = 1 << 0,
    ENTERED = 1 << 1,
    OPEN = 1 << 2,
    MAY_BE_EMPTY = 1 << 3,
};

static bool is_in_name(char byte)
{
    return isalnum((unsigned char)byte) || byte == '-' || byte == '_';
}

size_t grammar_name_bytes(const char *text)
{
    size_t size_bytes = 0;
    while (is_in_name(text[size_bytes]))
        size_bytes++;
    return size_bytes;
}

int grammar_refuse(const char *text, const char *at, const char *cause, struct fault *fault)
{
    int line = 1;
    for (; text < at; text++)
        line += *text == '\n';
    return fault_invalid(fault, "grammar", "line %d of the grammar: %s", line, cause);
}

static int refuse_rule(const char *text, const char *name, const char *flaw, struct fault *fault)
{
    char cause[256];
    (void)snprintf(cause, sizeof cause, "the rule '%.*s' %s",
                   (int)MIN(grammar_name_bytes(name), SHOWN_NAME_BYTES), name, flaw);
    return grammar_refuse(text, name, cause, fault);
}

static int by_name(const void *left, const void *right)
{
    const char *a = ((const struct grammar_rule *)left)->name;
    const char *b = ((const struct grammar_rule *)right)->name;
    for (; is_in_name(*a) && *a == *b; a++)
        b++;
    return (is_in_name(*a) ? *a : 0) - (is_in_name(*b) ? *b : 0);
}

static int by_name_and_start(const void *left, const void *right)
{
    const struct grammar_rule *a = left, *b = right;
    int order = by_name(a, b);
    return order ? order : a->start - b->start;
}

struct rule_visit {
    int32_t step, rule;
};

/* Walks the steps that a rule can reach before it takes a symbol. Rules can call each other a
 * hundred thousand deep, so it keeps its own stack. */
struct recursion_search {
    const struct grammar_step *steps;
    uint8_t *marks;
    struct buf pending;
};

static void put_off(struct recursion_search *search, int32_t step, int32_t rule)
{
    buf_add(&search->pending, &(struct rule_visit){step, rule}, sizeof(struct rule_visit));
}

static void enter(struct recursion_search *search, int32_t rule)
{
    search->marks[rule] |= ENTERED | OPEN;
    put_off(search, LEAVE, rule);
    put_off(search, rule, rule);
}

/* Returns the start of a rule that is called while it is open, or -1. */
static int32_t follow(struct recursion_search *search, struct rule_visit visit)
{
    uint8_t *marks = search->marks;
    if (visit.step == LEAVE) {
        marks[visit.rule] &= (uint8_t)~OPEN;
        return -1;
    }
    struct grammar_step step = search->steps[visit.step];
    int32_t target = visit.step + step.value;
    if (step.action == GRAMMAR_RETURN) {
        marks[visit.rule] |= MAY_BE_EMPTY;
    } else if (step.action == GRAMMAR_JUMP) {
        put_off(search, target, visit.rule);
    } else if (step.action == GRAMMAR_FORK && !(marks[visit.step] & PASSED)) {
        marks[visit.step] |= PASSED;
        put_off(search, target, visit.rule);
        put_off(search, visit.step + 1, visit.rule);
    } else if (step.action == GRAMMAR_CALL) {
        if (marks[target] & OPEN)
            return target;
        if (!(marks[target] & ENTERED)) {
            put_off(search, visit.step, visit.rule);
            enter(search, target);
        } else if (marks[target] & MAY_BE_EMPTY && !(marks[visit.step] & PASSED)) {
            marks[visit.step] |= PASSED;
            put_off(search, visit.step + 1, visit.rule);
        }
    }
    return -1;
}

static int32_t search_from(struct recursion_search *search, int32_t rule)
{
    struct buf *pending = &search->pending;
    if (!(search->marks[rule] & ENTERED))
        enter(search, rule);
    int32_t found = -1;
    while (found < 0 && pending->size_bytes && !pending->failed) {
        struct rule_visit visit;
        memcpy(&visit, pending->data + pending->size_bytes - sizeof visit, sizeof visit);
        buf_truncate(pending, pending->size_bytes - sizeof visit);
        found = follow(search, visit);
    }
    return found;
}

static int refuse_left_recursion(const struct grammar_program *program, const char *text,
                                 const struct grammar_rule *rules, size_t count,
                                 struct fault *fault)
{
    struct recursion_search search = {
        .steps = (const void *)program->steps.data,
        .marks = account_calloc(program->steps.size_bytes / sizeof *search.steps, 1)};
    int32_t found = -1;
    for (size_t i = 0; search.marks && found < 0 && i < count; i++)
        found = search_from(&search, rules[i].start);
    bool failed = !search.marks || search.pending.failed;
    account_free(search.marks);
    buf_free(&search.pending);
    for (size_t i = 0; i < count; i++)
        if (rules[i].start == found)
            return refuse_rule(text, rules[i].name,
                               "is left-recursive: it can reach itself before any text. Write "
                               "`a ::= a x | y` as `a ::= y x*`",
                               fault);
    return failed ? fault_no_memory(fault) : 0;
}

static const struct grammar_rule *find_rule(const struct grammar_rule *rules, size_t count,
                                            const char *name)
{
    return count
               ? bsearch(&(struct grammar_rule){.name = name}, rules, count, sizeof *rules, by_name)
               : NULL;
}

int grammar_link(struct grammar_program *program, const char *text, struct grammar_rule *rules,
                 size_t count, struct fault *fault)
{
    if (count)
        qsort(rules, count, sizeof *rules, by_name_and_start);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (i + 1 == count || by_name(&rules[i], &rules[i + 1]))
            rules[kept++] = rules[i];
    const struct grammar_rule *root = find_rule(rules, kept, "root");
    if (!root)
        return fault_invalid(fault, "grammar",
                             "the grammar has no rule named 'root' to start from");
    program->root = root->start;
    struct grammar_step *steps = (void *)program->steps.data;
    const struct grammar_rule *rule = root;
    const char *name = NULL;
    for (int32_t i = 0; (size_t)i < program->steps.size_bytes / sizeof *steps; i++) {
        if (steps[i].action != GRAMMAR_NAME)
            continue;
        /* The turns of a repetition are looked up once, since a name may be very long. */
        if (name != text + steps[i].value) {
            name = text + steps[i].value;
            rule = find_rule(rules, kept, name);
        }
        if (!rule)
            return refuse_rule(text, name, "is not defined", fault);
        steps[i] = grammar_step_of(GRAMMAR_CALL, rule->start - i);
    }
    return refuse_left_recursion(program, text, rules, kept, fault);
}
