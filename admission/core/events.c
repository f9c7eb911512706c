#include "admission/core/events.h"

#include <stdarg.h>

#include "base/log.h"
#include "base/text.h"

static const struct {
    const char *name;
    enum log_level level;
} kinds[EVENT_KIND_COUNT] = {
    [EVENT_PLANNED] = {"planned", LOG_LEVEL_INFO},
    [EVENT_LOADING] = {"loading", LOG_LEVEL_INFO},
    [EVENT_READY] = {"ready", LOG_LEVEL_INFO},
    [EVENT_EVICTING] = {"evicting", LOG_LEVEL_INFO},
    [EVENT_UNLOADING] = {"unloading", LOG_LEVEL_INFO},
    [EVENT_UNLOADED] = {"unloaded", LOG_LEVEL_INFO},
    [EVENT_FAILED] = {"failed", LOG_LEVEL_ERROR},
    [EVENT_REFUSED] = {"refused", LOG_LEVEL_WARN},
    [EVENT_PRESSURE] = {"pressure", LOG_LEVEL_WARN},
    [EVENT_PLAN_RAISED] = {"plan_raised", LOG_LEVEL_WARN},
    [EVENT_NOT_RELEASED] = {"not_released", LOG_LEVEL_WARN},
    [EVENT_LEASE_GRANTED] = {"lease_granted", LOG_LEVEL_INFO},
    [EVENT_LEASE_RELEASED] = {"lease_released", LOG_LEVEL_INFO},
    [EVENT_LEASE_EXPIRED] = {"lease_expired", LOG_LEVEL_WARN},
};

const char *event_kind_name(enum event_kind kind)
{
    return kinds[kind].name;
}

void events_add(struct events *events, int64_t now_ms, enum event_kind kind, const char *name,
                const char *const *fields, const char *format, ...)
{
    struct event *event = &events->ring[events->count++ % EVENTS_MAX];
    events->totals[kind]++;
    event->at_ms = now_ms;
    event->kind = kind;
    COPY_TEXT(event->name, name);
    va_list args;
    va_start(args, format);
    (void)vsnprintf(event->message, sizeof event->message, format, args);
    va_end(args);
    text_scrub(event->message);
    log_write(kinds[kind].level, fields, "%s", event->message);
}
