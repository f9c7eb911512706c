/* Where in a prompt a later request may want to resume, on a model that needs checkpoints for it.
 * Messages are found by their control tokens, so any template will do, and raw prompts too. */
#ifndef ENGINE_WORKER_GENERATE_RESUME_POINTS_H
#define ENGINE_WORKER_GENERATE_RESUME_POINTS_H

#include "engine/worker/text/token_run.h"
#include "engine/worker/text/vocab.h"

enum {
    RESUME_POINTS_MAX = 40
};

/* How a prompt follows the one that it has most in common with. */
enum resume_kind {
    RESUME_OPENS,    /* a new chat, or a new task in one */
    RESUME_REWRITES, /* a next turn of a task, which changed the last prompt's end */
    RESUME_EXTENDS,  /* a next turn that did not */
};

struct resume_start {
    int32_t prompt_count;
    int32_t held;       /* the cells that need no prefill */
    int32_t checkpoint; /* the latest within those, or 0 */
    enum resume_kind kind;
    int32_t task_end; /* 0, or the end of the user's last message, which tool calls follow */
};

struct resume_points {
    int32_t counts[RESUME_POINTS_MAX]; /* ascending edges, from `held` on */
    bool anchors[RESUME_POINTS_MAX];   /* as in struct checkpoint */
    int32_t count;
};

struct resume_points resume_points_find(const struct token_run *run, const struct vocab *vocab,
                                        struct resume_start start);
/* The first one after `held`, or 0. */
int32_t resume_points_next(const struct resume_points *points, int32_t held);
bool resume_points_is_anchor(const struct resume_points *points, int32_t count);

#endif
