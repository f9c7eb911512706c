#include "engine/process/engine_ops.h"

#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/fd.h"
#include "engine/builtin/stream.h"
#include "engine/external/external.h"
#include "engine/external/port.h"

enum {
    THREAD_STACK_BYTES = 512 * 1024
};

void engine_report(const struct engine *engine, struct engine_report report)
{
    engine->launch.report(engine->launch.owner, &report);
}

void engine_wake(const struct engine *engine)
{
    eventfd_write(engine->wake_fd, 1);
}

void engine_sleep(const struct engine *engine)
{
    eventfd_t wakes = 0;
    poll(&(struct pollfd){.fd = engine->wake_fd, .events = POLLIN}, 1, -1);
    eventfd_read(engine->wake_fd, &wakes);
}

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

static bool start_thread(struct engine *engine)
{
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
    int error = pthread_create(&thread, &attributes, supervise, engine);
    pthread_attr_destroy(&attributes);
    return !error;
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
    if (engine->wake_fd >= 0 && start_thread(engine))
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
