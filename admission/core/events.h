/* Recent decisions, in a ring that overwrites its oldest entry. Adding one also logs it. */
#ifndef ADMISSION_CORE_EVENTS_H
#define ADMISSION_CORE_EVENTS_H

#include "admission/catalog/catalog.h"

enum event_kind {
    EVENT_PLANNED,
    EVENT_LOADING,
    EVENT_READY,
    EVENT_EVICTING,
    EVENT_UNLOADING,
    EVENT_UNLOADED,
    EVENT_FAILED,
    EVENT_REFUSED,
    EVENT_PRESSURE,
    EVENT_PLAN_RAISED,
    EVENT_NOT_RELEASED,
    EVENT_LEASE_GRANTED,
    EVENT_LEASE_RELEASED,
    EVENT_LEASE_EXPIRED,
    EVENT_KIND_COUNT
};

enum {
    EVENTS_MAX = 512
};

struct event {
    int64_t at_ms;
    enum event_kind kind;
    char name[MODEL_ID_BYTES]; /* of the model or lease, or "" */
    char message[1536];        /* a name and a whole fault, whose cause may come last */
};

/* Zero-initialise it. Event n, counted from 1, is at ring[(n - 1) % EVENTS_MAX]. */
struct events {
    int64_t count;
    int64_t totals[EVENT_KIND_COUNT];
    struct event ring[EVENTS_MAX];
};

const char *event_kind_name(enum event_kind kind);

/* `fields` is as for log_write. */
void events_add(struct events *events, int64_t now_ms, enum event_kind kind, const char *name,
                const char *const *fields, const char *format, ...) PRINTF_LIKE(6, 7);

#endif
