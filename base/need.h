/* Memory that something needs, and the room that a host has for it. */
#ifndef BASE_NEED_H
#define BASE_NEED_H

#include <stdint.h>

#include "base/util.h"

struct need {
    int64_t device_bytes;
    int64_t host_bytes;
};

static inline int64_t need_total_bytes(struct need need)
{
    return need.device_bytes + need.host_bytes;
}

static inline struct need need_add(struct need a, struct need b)
{
    return (struct need){a.device_bytes + b.device_bytes, a.host_bytes + b.host_bytes};
}

struct cJSON;

/* Adds the members device_bytes and host_bytes. */
void need_add_to_json(struct cJSON *object, struct need need);

/* The largest need that a host would admit. */
struct room {
    int64_t device_bytes, host_bytes, total_bytes;
    int64_t taken_bytes; /* what it would gain if everyone else let go */
};

/* How far a need passes the room; 0 or less if it fits. */
static inline int64_t room_over_bytes(struct room room, struct need need)
{
    int64_t over_bytes =
        MAX(need.host_bytes - room.host_bytes, need_total_bytes(need) - room.total_bytes);
    return need.device_bytes ? MAX(over_bytes, need.device_bytes - room.device_bytes) : over_bytes;
}

#endif
