/* What the parts of the schema compiler share. Each _rule function may return GBNF_NEVER. */
#ifndef SERVER_CHAT_SCHEMA_COMPILER_H
#define SERVER_CHAT_SCHEMA_COMPILER_H

#include "server/chat/schema/arrangement.h"
#include "server/chat/schema/compile.h"
#include "server/chat/schema/validator.h"

enum {
    TERMS_MAX = 24,
    COMPILE_DEPTH_MAX = 200,
    /* The engine follows every reading of the text so far. Choices that look alike multiply those
     * at each level of nesting, so past this many only the first such choice is offered. */
    READINGS_MAX = 32,
};

/* Schemas that must all hold, with "$ref" and "allOf" already followed. */
struct terms {
    const cJSON *schemas[TERMS_MAX];
    uint8_t chosen[TERMS_MAX]; /* 1: a branch of its "anyOf" is among the terms; 2: of "oneOf" */
    size_t count;
    unsigned types;
    int64_t size; /* what one search of them costs */
};

enum place {
    PLACE_NESTED,
    PLACE_TAGGED_OBJECT, /* the outer object of a syntax with tags */
    PLACE_TAGGED_VALUE,  /* one of its values */
};

struct context {
    enum place place;
    int readings;
    const char *first_member; /* NULL, or what tells this object from others of a union */
};

struct compiler {
    struct gbnf *gbnf;
    const struct schema_source *source;
    const struct schema_syntax *syntax;
    struct fault *fault;
    bool refused;
    int depth;
    int space, comma, colon; /* rules: optional white space, and the signs with it */
    struct table values;     /* terms and context -> rule */
    struct validator validator;
};

/* Counts work. False once compiling has failed. */
bool compiler_spend(struct compiler *compiler, int64_t steps);
/* Fails, naming the keyword and its path. */
void compiler_refuse(struct compiler *compiler, const cJSON *schema, const char *keyword,
                     const char *reason);

/* A NULL `schema` adds nothing. */
void terms_add(struct compiler *compiler, struct terms *terms, const cJSON *schema);
/* The first term that has `keyword`, or NULL. */
const cJSON *terms_with(const struct terms *terms, const char *keyword);
/* Marks one open "anyOf" or "oneOf" as chosen, and returns the term that has it, or NULL. */
const cJSON *terms_take_choice(struct terms *terms, const char **out_keyword);
bool terms_require(const struct terms *terms, const char *name);
/* The terms of the member `name`. */
struct terms terms_of_member(struct compiler *compiler, const struct terms *terms,
                             const char *name);
/* Of an undeclared member that matches `patterned`, an entry of "patternProperties", or that
 * matches none if that is NULL. */
struct terms terms_of_other(struct compiler *compiler, const struct terms *terms,
                            const cJSON *patterned);

/* From "min" and "max" + `what`, such as "Length". */
struct count_range terms_count(const struct terms *terms, const char *what);

/* The first term with "const" or "enum", or NULL. */
const cJSON *terms_listing(const struct terms *terms);
/* Whether the terms allow `value`, their open choices aside. */
bool terms_admit(struct compiler *compiler, const struct terms *terms, const cJSON *value);

/* Borrowed values. Zero-initialise it, and free `pointers`. */
struct listed {
    struct buf pointers;
    size_t count;
};

/* Adds those of the terms' listed values that they allow. False if they list none. */
bool listed_add(struct compiler *compiler, struct listed *listed, const struct terms *terms);
const cJSON *listed_at(const struct listed *listed, size_t index);
/* Any of the strings, or any of the rest, from `first` to before `end`. Strings are `bare`, or
 * have their quotes. */
int listed_strings_rule(struct compiler *compiler, const struct listed *listed, size_t first,
                        size_t end, bool bare);
int listed_others_rule(struct compiler *compiler, const struct listed *listed, size_t first,
                       size_t end);

int value_rule(struct compiler *compiler, const struct terms *terms, struct context context);
/* value_rule, less the memory of earlier values. */
int choice_rule(struct compiler *compiler, const struct terms *terms, struct context context);
/* For terms with no "anyOf" or "oneOf" left to choose from. */
int plain_rule(struct compiler *compiler, const struct terms *terms, struct context context);
/* One of the listed values, as it is written in that place. */
int listed_rule(struct compiler *compiler, const struct listed *listed, enum place place);
int object_rule(struct compiler *compiler, const struct terms *terms, struct context context);
int array_rule(struct compiler *compiler, const struct terms *terms, struct context context);
int number_rule(struct compiler *compiler, const struct terms *terms);

/* Patterns that a text must match, or must not. Those past the room are dropped. */
struct patterns {
    const char *texts[NFA_EXPRESSIONS_MAX];
    bool negative[NFA_EXPRESSIONS_MAX];
    size_t count;
};

void patterns_add(struct patterns *patterns, const char *text, bool negative);
/* Appends the pattern that matches just `text`. */
void pattern_quote(struct buf *pattern, const char *text);
/* The inside of a string that meets `terms` and `patterns`, with JSON's escapes or `raw`. */
int text_rule(struct compiler *compiler, const struct terms *terms, struct patterns patterns,
              bool raw);
/* `inside` between the syntax's quotes. */
int quoted_rule(struct compiler *compiler, int inside);

#endif
