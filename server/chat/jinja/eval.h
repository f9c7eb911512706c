/* Running a syntax tree. */
#ifndef SERVER_CHAT_JINJA_EVAL_H
#define SERVER_CHAT_JINJA_EVAL_H

#include "server/chat/jinja/builtin.h"

enum flow {
    FLOW_ON,
    FLOW_BREAK,
    FLOW_CONTINUE
};

/* ---- eval.c. Results stay pinned until the statement ends. ---- */

struct value eval_node(struct vm *vm, struct dict *scope, const struct node *node);
/* Applies a block's chain of filters, which may be NULL. */
struct value eval_filters(struct vm *vm, struct dict *scope, const struct node *filter,
                          struct value subject);
/* `caller` is a call block's body, or MISSING. */
struct value eval_call(struct vm *vm, struct dict *scope, const struct node *node,
                       struct value caller);

/* ---- execute.c. `scope` and `out` must be pinned. ---- */

enum flow execute_nodes(struct vm *vm, struct dict *scope, const struct node *nodes,
                        struct str *out);
void execute_assign(struct vm *vm, struct dict *scope, const struct node *target,
                    struct value value);
/* A new scope, pinned. */
struct dict *execute_scope(struct vm *vm, struct dict *outer);

/* ---- loop.c ---- */

enum flow loop_run(struct vm *vm, struct dict *scope, const struct node *node, struct value source,
                   int64_t depth, struct str *out);
/* `loop(items)` in a recursive loop. */
struct value loop_recurse(struct vm *vm, const struct loop *loop, struct arguments arguments);
/* MISSING for a name that a loop does not have. */
struct value loop_attribute(struct vm *vm, struct value loop, const struct str *name);
size_t loop_length(struct vm *vm, struct loop *loop);

/* ---- macro.c ---- */

struct value macro_define(struct vm *vm, struct dict *scope, const struct node *node);
struct value macro_call(struct vm *vm, const struct callable *macro, struct arguments arguments);

/* ---- operate.c ---- */

struct value operate_binary(struct vm *vm, enum operation operation, struct value a,
                            struct value b);
bool operate_compare(struct vm *vm, enum operation operation, struct value a, struct value b);

/* ---- access.c ---- */

/* `owner.name` prefers a method to an item, and `owner[key]` the reverse. */
struct value access_attribute(struct vm *vm, struct value owner, struct str *name);
struct value access_item(struct vm *vm, struct value owner, struct value key);
/* Only what Python calls an attribute; MISSING if there is none. */
struct value access_member(struct vm *vm, struct value owner, struct str *name);
/* Follows a filter's `attribute` argument, such as "function.name"; an unset one gives `owner`. */
struct value access_path(struct vm *vm, struct value owner, struct value path);
struct value access_slice(struct vm *vm, struct value owner, struct value start, struct value stop,
                          struct value step);

#endif
