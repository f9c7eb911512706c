#include "engine/engine.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/fd.h"
#include "base/thread.h"
#include "engine/builtin/stream.h"
#include "engine/external/external.h"
#include "engine/external/port.h"

enum {
    THREAD_STACK_BYTES = 512 * 1024
};

static void *supervise(void *data)
{
    struct engine *engine = data;
    if (engine->launch.command)
        external_run(engine);
    else
        supervisor_run(engine);
    /* The owner may free the engine from here on. */
    engine_report(engine, (struct engine_report){.kind = ENGINE_EXITED,
                                                 .pid = engine->child.pid,
                                                 .peak_rss_bytes = engine->child.peak_rss_bytes});
    return NULL;
}

struct engine *engine_start(const struct engine_launch *launch)
{
    struct engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return NULL;
    engine->launch = *launch;
    COPY_TEXT(engine->name, launch->name);
    engine->launch.name = engine->name;
    engine->submit_fd = -1;
    engine->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (engine->wake_fd >= 0 &&
        thread_start(NULL, "supervisor", THREAD_STACK_BYTES, supervise, engine) == 0)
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
    fd_close(&engine->submit_fd);
    port_give_back(engine->external.port);
    free(engine->failure.figures);
    free((void *)engine->model.chat_template);
    free((void *)engine->model.tool_template);
    free((void *)engine->model.bos_token);
    free((void *)engine->model.eos_token);
    free(engine);
}

struct engine_stream *engine_stream_open(struct engine *engine, const struct engine_job *job,
                                         struct fault *fault)
{
    return engine_stream_through(engine->submit_fd, job, fault);
}
