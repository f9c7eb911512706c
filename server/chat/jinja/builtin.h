/* Filters, tests, methods and global functions, in tables that end with an empty row. */
#ifndef SERVER_CHAT_JINJA_BUILTIN_H
#define SERVER_CHAT_JINJA_BUILTIN_H

#include "server/chat/jinja/syntax.h"

enum {
    BUILTIN_PARAMETERS_MAX = 4
};

struct arguments {
    const struct seq *positional; /* never NULL */
    struct dict *named;           /* or NULL */
};

struct call {
    struct value self;                        /* what is filtered or tested, or owns the method */
    struct value arg[BUILTIN_PARAMETERS_MAX]; /* MISSING where left out */
    struct arguments all;
    int variant;
};

struct builtin {
    const char *name;
    /* NULL for a method that would change its object: the sandbox hides those. */
    struct value (*run)(struct vm *vm, const struct call *call);
    /* Lets several rows share a function. */
    int variant;
    /* With "*" first it takes any arguments, and finds them in `all`. */
    const char *parameters[BUILTIN_PARAMETERS_MAX];
};

extern const struct builtin jinja_text_filters[], jinja_number_filters[], jinja_sequence_filters[],
    jinja_tests[], jinja_str_methods[], jinja_seq_methods[], jinja_dict_methods[], jinja_globals[];

const struct builtin *builtin_find(const struct builtin *table, const struct str *name);
const struct builtin *builtin_filter(const struct str *name);
/* Returns `builtin`, or if that is NULL, fails with the `kind` and name that were asked for. */
const struct builtin *builtin_need(struct vm *vm, const struct builtin *builtin, const char *kind,
                                   const struct str *name);
struct value builtin_call(struct vm *vm, const struct builtin *builtin, struct value self,
                          struct arguments arguments);
/* The function value for a row of a table. */
struct value builtin_bind(struct vm *vm, const struct builtin *builtin, struct value self);

/* Hugging Face's `tojson`. */
struct value builtin_tojson(struct vm *vm, const struct call *call);

#endif
