/* Python's values, as far as a template can tell. */
#ifndef SERVER_CHAT_JINJA_VALUE_H
#define SERVER_CHAT_JINJA_VALUE_H

#include "server/chat/jinja/vm.h"

enum value_type {
    T_MISSING, /* no value at all, such as an argument that was left out */
    T_NONE,
    T_BOOL,
    T_INT,
    T_FLOAT,
    /* From here on a value points to an object. */
    T_UNDEFINED, /* `str` is the name that was looked for, or NULL */
    T_STR,
    T_LIST,
    T_TUPLE,
    T_RANGE,
    T_KEYS,
    T_VALUES,
    T_ITEMS,
    T_GENERATOR, /* holds the items not yet taken */
    T_DICT,
    T_NAMESPACE,
    T_LOOP,
    T_MACRO,
    T_FUNCTION,
};

struct value {
    enum value_type type;
    uint32_t written_at; /* T_FLOAT: 0, or 1 + where its text is in the vm's `numbers` */
    union {
        int64_t integer; /* T_BOOL too */
        double real;
        struct object *object;
        struct str *str;
        struct seq *seq;
        struct dict *dict;
        struct loop *loop;
        struct callable *callable;
    };
};

/* Strings and sequences are views of a shared store. One that ends where its store does grows in
 * place, which keeps `x = x + y` linear. Append only to a view that nothing else has seen yet. */
struct str {
    struct object object;
    const char *data;      /* UTF-8, with no NUL after it */
    const uint8_t *origin; /* per byte, 1 for the client's; NULL when `from_client` covers all */
    size_t size_bytes;
    size_t char_count; /* 0 until counted */
    struct str_store *store;
    bool from_client;
    bool markup; /* went through `safe` */
};

struct slots {
    struct object object;
    size_t used, capacity;
    struct value items[];
};

struct seq {
    struct object object;
    struct value *items;
    size_t count;
    struct slots *store;
};

struct dict_entry {
    struct value key, value;
};

/* Keeps insertion order. Also serves as a scope. */
struct dict {
    struct object object;
    struct dict_entry *entries;
    size_t count, capacity;
    struct dict_table *table;
    struct dict *outer; /* the enclosing scope */
};

struct loop {
    struct object object;
    const struct node *node;
    struct dict *scope;
    struct seq *source, *items; /* `items` are those that have passed the loop's filter so far */
    size_t source_at, index;
    int64_t depth;
    struct value last_changed;
};

/* A macro with its scope in `self`, or a builtin bound to `self`. */
struct callable {
    struct object object;
    const struct node *macro;
    const struct builtin *builtin;
    struct value self;
};

#define MISSING ((struct value){.type = T_MISSING})
#define NONE ((struct value){.type = T_NONE})
#define UNDEFINED(name) ((struct value){.type = T_UNDEFINED, .str = (name)})
#define BOOL(truth) ((struct value){.type = T_BOOL, .integer = (truth) ? 1 : 0})
#define INT(number) ((struct value){.type = T_INT, .integer = (int64_t)(number)})
#define FLOAT(number) ((struct value){.type = T_FLOAT, .real = (number)})
#define STR(text) ((struct value){.type = T_STR, .str = (text)})
#define SEQ(kind, list) ((struct value){.type = (kind), .seq = (list)})
#define DICT(table) ((struct value){.type = T_DICT, .dict = (table)})

static inline bool value_is_int(struct value value)
{
    return value.type == T_INT || value.type == T_BOOL;
}

static inline bool value_is_number(struct value value)
{
    return value_is_int(value) || value.type == T_FLOAT;
}

static inline bool value_is_seq(struct value value)
{
    return value.type >= T_LIST && value.type <= T_GENERATOR;
}

/* An argument that was left out, or given as none. */
static inline bool value_is_unset(struct value value)
{
    return value.type <= T_NONE;
}

static inline struct value value_or(struct value value, struct value fallback)
{
    return value.type == T_MISSING ? fallback : value;
}

static inline struct value value_pin(struct vm *vm, struct value value)
{
    if (value.type >= T_UNDEFINED)
        heap_pin(vm, value.object);
    return value;
}

/* ---- value.c ---- */

const char *value_type_name(struct value value);
/* Fails with "cannot ACTION TYPE", or with the name of what is undefined. */
_Noreturn void value_refuse(struct vm *vm, const char *action, struct value value);
int64_t value_need_int(struct vm *vm, struct value value);
double value_need_real(struct vm *vm, struct value value);
struct str *value_need_str(struct vm *vm, struct value value);
bool value_truth(struct value value);
bool value_equal(struct vm *vm, struct value a, struct value b);
/* -1, 0 or 1; 2 when either is NaN. */
int value_order(struct vm *vm, struct value a, struct value b);
size_t value_length(struct vm *vm, struct value value);
/* What a loop over `value` sees. Uses up a generator. */
struct seq *value_iterate(struct vm *vm, struct value value);

/* ---- seq.c ---- */

struct seq *seq_new(struct vm *vm);
struct seq *seq_view(struct vm *vm, const struct seq *seq, size_t start, size_t end);
void seq_add(struct vm *vm, struct seq *seq, struct value item);
void seq_extend(struct vm *vm, struct seq *seq, const struct value *items, size_t count);
struct seq *seq_reversed(struct vm *vm, const struct seq *seq);
struct value seq_pair(struct vm *vm, struct value first, struct value second);
/* `items` in the stable order of `keys`, of which there are as many. */
struct seq *seq_sorted(struct vm *vm, const struct seq *items, const struct seq *keys,
                       bool reverse);

/* ---- dict.c ---- */

struct dict *dict_new(struct vm *vm, struct dict *outer);
/* MISSING without such a key. `dict` may be NULL. */
struct value dict_get(struct vm *vm, const struct dict *dict, struct value key);
struct value dict_get_named(struct vm *vm, const struct dict *dict, const char *name);
void dict_set(struct vm *vm, struct dict *dict, struct value key, struct value value);
/* Adds a dict's entries, or a sequence of pairs. */
void dict_update(struct vm *vm, struct dict *dict, struct value source);
/* `part` is T_KEYS, T_VALUES or T_ITEMS. */
struct seq *dict_list(struct vm *vm, const struct dict *dict, enum value_type part);

#endif
