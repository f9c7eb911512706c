#include "engine/process/engine_ops.h"

#include <poll.h>
#include <sys/eventfd.h>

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
