#include "admission/counters/reader.h"

#include "base/clock.h"
#include "base/thread.h"

enum {
    STACK_BYTES = 512 * 1024
};

static void *run(void *argument)
{
    struct reader *reader = argument;
    pthread_mutex_lock(&reader->lock);
    while (!reader->quitting) {
        if (!reader->busy) {
            pthread_cond_wait(&reader->changed, &reader->lock);
            continue;
        }
        pthread_mutex_unlock(&reader->lock);
        reader->read(reader->data);
        pthread_mutex_lock(&reader->lock);
        reader->busy = false;
        pthread_cond_signal(&reader->changed);
    }
    pthread_mutex_unlock(&reader->lock);
    return NULL;
}

/* Returns whether it is idle. */
static bool wait_until_idle(struct reader *reader, int64_t deadline_ms)
{
    if (!reader->started)
        return true;
    struct timespec deadline = clock_timespec(deadline_ms);
    pthread_mutex_lock(&reader->lock);
    for (int error = 0; reader->busy && !error;)
        error = pthread_cond_clockwait(&reader->changed, &reader->lock, CLOCK_MONOTONIC, &deadline);
    bool idle = !reader->busy;
    pthread_mutex_unlock(&reader->lock);
    return idle;
}

bool reader_is_busy(struct reader *reader)
{
    return !wait_until_idle(reader, 0);
}

static void raise_flag(struct reader *reader, bool *flag)
{
    pthread_mutex_lock(&reader->lock);
    *flag = true;
    pthread_mutex_unlock(&reader->lock);
    pthread_cond_signal(&reader->changed);
}

void reader_ask(struct reader *reader)
{
    if (!reader->started) {
        pthread_mutex_init(&reader->lock, NULL);
        pthread_cond_init(&reader->changed, NULL);
        reader->started =
            !thread_start(&reader->thread, "counter-reader", STACK_BYTES, run, reader);
    }
    reader->asked = reader->started && !reader_is_busy(reader);
    if (reader->asked)
        raise_flag(reader, &reader->busy);
}

bool reader_await(struct reader *reader, int64_t deadline_ms)
{
    bool asked = reader->asked;
    reader->asked = false;
    return asked && wait_until_idle(reader, deadline_ms);
}

bool reader_stop(struct reader *reader, int64_t deadline_ms)
{
    if (!reader->started)
        return true;
    bool idle = wait_until_idle(reader, deadline_ms);
    raise_flag(reader, &reader->quitting);
    if (idle)
        pthread_join(reader->thread, NULL);
    else
        pthread_detach(reader->thread);
    return idle;
}
