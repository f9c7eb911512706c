#include "engine/engine.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/fd.h"
#include "base/thread.h"
#include "engine/builtin/supervisor.h"
#include "engine/external/external.h"

enum {
    THREAD_STACK_BYTES = 512 * 1024
};

/* Each supervisor joins the one that ended before it, so that admission never waits for one. */
static pthread_mutex_t ended_lock = PTHREAD_MUTEX_INITIALIZER;
static struct ended {
    bool exists;
    pthread_t thread;
} last_ended;

static struct ended swap_ended(struct ended next)
{
    pthread_mutex_lock(&ended_lock);
    struct ended before = last_ended;
    last_ended = next;
    pthread_mutex_unlock(&ended_lock);
    return before;
}

static void join(struct ended ended)
{
    if (ended.exists)
        pthread_join(ended.thread, NULL);
}

void engine_join_ended(void)
{
    join(swap_ended((struct ended){0}));
}

static void *supervise(void *data)
{
    struct engine *engine = data;
    struct engine_report exited = {.kind = ENGINE_EXITED};
    engine->ops->run(engine, &exited);
    struct ended before = swap_ended((struct ended){true, pthread_self()});
    /* The owner may free the engine from here on. */
    engine_report(engine, exited);
    join(before);
    return NULL;
}

struct engine *engine_start(const struct engine_launch *launch)
{
    const struct engine_ops *ops = launch->command ? &EXTERNAL_ENGINE : &BUILTIN_ENGINE;
    struct engine *engine = ops->create();
    if (!engine)
        return NULL;
    engine->ops = ops;
    engine->launch = *launch;
    COPY_TEXT(engine->name, launch->name);
    engine->launch.name = engine->name;
    engine->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    pthread_t thread;
    if (engine->wake_fd >= 0 &&
        thread_start(&thread, "supervisor", THREAD_STACK_BYTES, supervise, engine) == 0)
        return engine;
    engine_free(engine);
    return NULL;
}

void engine_load(struct engine *engine, int32_t context)
{
    engine->wanted_context = context;
    engine_wake(engine);
}

void engine_shed(struct engine *engine)
{
    engine->shed_wanted = true;
    engine_wake(engine);
}

void engine_stop(struct engine *engine, enum engine_stop_mode stop_mode)
{
    engine->stop_mode = stop_mode;
    engine->stop_wanted = true;
    engine_wake(engine);
}

void engine_free(struct engine *engine)
{
    if (!engine)
        return;
    fd_close(&engine->wake_fd);
    free(engine->failure.figures);
    engine->ops->destroy(engine);
}

struct engine_stream *engine_stream_open(struct engine *engine, const struct engine_job *job,
                                         struct fault *fault)
{
    if (engine->ops->open_stream)
        return engine->ops->open_stream(engine, job, fault);
    fault_set(fault, FAULT_INVALID, "the engine of '%s' takes only HTTP calls", engine->name);
    return NULL;
}

struct engine_call *engine_call_open(struct engine *engine, const struct engine_post *post,
                                     struct fault *fault)
{
    if (engine->ops->open_call)
        return engine->ops->open_call(engine, post, fault);
    fault_set(fault, FAULT_INVALID, "the engine of '%s' takes no HTTP calls", engine->name);
    return NULL;
}
