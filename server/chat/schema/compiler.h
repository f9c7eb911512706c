/* What the parts of the schema compiler share. Each _rule function may return GBNF_NEVER. */
#ifndef SERVER_CHAT_SCHEMA_COMPILER_H
#define SERVER_CHAT_SCHEMA_COMPILER_H

#include "server/chat/schema/compile.h"

enum {
    TERMS_MAX = 24,
    COMPILE_DEPTH_MAX = 200,
    /* libllama follows every reading of the text so far. Choices that look alike multiply those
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
    const char *first_member; /* NULL, or what tells this object from its alternatives */
};

struct compiler {
    struct gbnf *gbnf;
    const struct schema_source *source;
    const struct schema_syntax *syntax;
    struct fault *fault;
    bool refused;
    int depth;
    int space;           /* the rule for optional white space */
    struct table values; /* terms and context -> rule */
    struct table texts;  /* what is asked of a string -> rule */
};

/* Counts work. False once compiling has failed. */
bool compiler_spend(struct compiler *compiler, int64_t steps);
/* Fails, naming the keyword and its path. */
void compiler_refuse(struct compiler *compiler, const cJSON *schema, const char *keyword,
                     const char *reason);
/* The same under `strict`; otherwise the caller goes on without the keyword. */
void compiler_relax(struct compiler *compiler, const cJSON *schema, const char *keyword);

/* A NULL `schema` adds nothing. */
void terms_add(struct compiler *compiler, struct terms *terms, const cJSON *schema);
/* The first term that has `keyword`, or NULL. */
const cJSON *terms_with(const struct terms *terms, const char *keyword);
/* Marks one open "anyOf" or "oneOf" as chosen, and returns the term that has it, or NULL. */
const cJSON *terms_take_choice(struct terms *terms, const char **out_keyword);
bool terms_require(const struct terms *terms, const char *name);
/* The terms of the member `name`, or of any undeclared member if that is NULL. */
struct terms terms_of_member(struct compiler *compiler, const struct terms *terms,
                             const char *name);

struct count_range {
    int64_t min, max; /* max may be GBNF_UNBOUNDED */
};

/* From "min" and "max" + `what`, such as "Length". */
struct count_range terms_count(struct compiler *compiler, const struct terms *terms,
                               const char *what);

/* The first of the values that "const" or "enum" lists, or NULL. *out_last is the last. */
const cJSON *terms_listed(const struct terms *terms, const cJSON **out_last);
/* Whether a value, as far as its type, the lists and its bounds go, is allowed. */
bool terms_admit(struct compiler *compiler, const struct terms *terms, const cJSON *value);
/* Whether no value can meet both. False when in doubt. */
bool terms_exclude(struct compiler *compiler, const struct terms *a, const struct terms *b);

struct number_range {
    double min, max; /* inclusive; infinite where there is no bound */
};

struct number_range terms_numbers(struct compiler *compiler, const struct terms *terms);

int value_rule(struct compiler *compiler, const struct terms *terms, struct context context);
/* value_rule, less the memory of earlier values. */
int choice_rule(struct compiler *compiler, const struct terms *terms, struct context context);
/* For terms with no "anyOf" or "oneOf" left to choose from. */
int plain_rule(struct compiler *compiler, const struct terms *terms, struct context context);
int object_rule(struct compiler *compiler, const struct terms *terms, struct context context);
int number_rule(struct compiler *compiler, const struct terms *terms);
/* The inside of a string, with JSON's escapes or `raw`. */
int text_rule(struct compiler *compiler, const struct terms *terms, bool raw);
/* Whether `text` meets the terms' "pattern" and "format". */
bool text_matches(struct compiler *compiler, const struct terms *terms, const char *text);
/* Appends a JSON string to a rule's body. */
void add_json_string(struct buf *body, const char *text);

#endif
