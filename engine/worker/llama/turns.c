#include "engine/worker/llama/turns.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"

enum turn_stage {
    STAGE_APART,
    STAGE_WANTING,
    STAGE_HOLDING,
    STAGE_ENDED,
};

struct context_turns {
    void (*work)(void *data);
    void *data;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    enum turn_stage stage;
    int64_t until_ms;
};

static _Thread_local struct context_turns *own;

static void enter(enum turn_stage stage)
{
    if (!own)
        return;
    pthread_mutex_lock(&own->lock);
    own->stage = stage;
    pthread_cond_signal(&own->changed);
    while (own->stage == STAGE_WANTING)
        pthread_cond_wait(&own->changed, &own->lock);
    pthread_mutex_unlock(&own->lock);
}

void turns_take(void)
{
    enter(STAGE_WANTING);
}

bool turns_is_time_up(void)
{
    return own && clock_now_ms() >= own->until_ms;
}

void turns_offer(void)
{
    if (turns_is_time_up())
        enter(STAGE_WANTING);
}

void turns_give_back(void)
{
    enter(STAGE_APART);
}

static void *run(void *data)
{
    own = data;
    own->work(own->data);
    enter(STAGE_ENDED);
    return NULL;
}

struct context_turns *turns_start(const char *name, void (*work)(void *data), void *data)
{
    struct context_turns *turns = malloc(sizeof *turns);
    if (!turns)
        return NULL;
    *turns = (struct context_turns){work, data, .lock = PTHREAD_MUTEX_INITIALIZER,
                                    .changed = PTHREAD_COND_INITIALIZER};
    if (thread_start(&turns->thread, name, 0, run, turns) == 0)
        return turns;
    free(turns);
    return NULL;
}

/* With the lock. */
static void lend(struct context_turns *turns, int64_t until_ms)
{
    if (turns->stage != STAGE_WANTING)
        return;
    turns->stage = STAGE_HOLDING;
    turns->until_ms = until_ms;
    pthread_cond_signal(&turns->changed);
    while (turns->stage == STAGE_HOLDING)
        pthread_cond_wait(&turns->changed, &turns->lock);
}

bool turns_lend(struct context_turns *turns, int32_t turn_ms)
{
    pthread_mutex_lock(&turns->lock);
    lend(turns, clock_now_ms() + turn_ms);
    bool ended = turns->stage == STAGE_ENDED;
    pthread_mutex_unlock(&turns->lock);
    return ended;
}

void turns_finish(struct context_turns *turns)
{
    pthread_mutex_lock(&turns->lock);
    while (turns->stage != STAGE_ENDED) {
        if (turns->stage == STAGE_APART)
            pthread_cond_wait(&turns->changed, &turns->lock);
        lend(turns, INT64_MAX);
    }
    pthread_mutex_unlock(&turns->lock);
    pthread_join(turns->thread, NULL);
    free(turns);
}
