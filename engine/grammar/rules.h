/* The last part of compiling: joins the rules by their names, and refuses left recursion. */
#ifndef ENGINE_GRAMMAR_RULES_H
#define ENGINE_GRAMMAR_RULES_H

#include "engine/grammar/program.h"

struct grammar_rule {
    const char *name; /* in the grammar's text */
    int32_t start;    /* its first step */
};

static inline struct grammar_step grammar_step_of(enum grammar_action action, int32_t value)
{
    return (struct grammar_step){action & 0xF, value};
}

/* The size of the name that `text` starts with, or 0. */
size_t grammar_name_bytes(const char *text);
/* FAULT_INVALID about the line of `text` that `at` is in. Returns -1. */
int grammar_refuse(const char *text, const char *at, const char *cause, struct fault *fault);

/* Sorts `rules`. Of two with the same name, the later counts. */
int grammar_link(struct grammar_program *program, const char *text, struct grammar_rule *rules,
                 size_t count, struct fault *fault);

#endif
