#include "tests/doubles/gpu/events.h"

#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <time.h>

#include "base/util.h"
#include "tests/doubles/gpu/interpose.h"

enum {
    EVENTS_MAX = 4096,
    WAIT_MAX_MS = 200,
};

static struct event {
    bool used, set;
    uint64_t age; /* rises each time that it is set */
} events[EVENTS_MAX];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

uint32_t events_create(void)
{
    uint32_t id = 1;
    pthread_mutex_lock(&lock);
    while (id < EVENTS_MAX && events[id].used)
        id++;
    if (id < EVENTS_MAX)
        events[id] = (struct event){.used = true, .age = 1};
    pthread_mutex_unlock(&lock);
    return id % EVENTS_MAX;
}

void events_destroy(uint32_t id)
{
    pthread_mutex_lock(&lock);
    events[id % EVENTS_MAX].used = false;
    pthread_mutex_unlock(&lock);
}

void events_set(uint32_t id)
{
    pthread_mutex_lock(&lock);
    events[id % EVENTS_MAX].set = true;
    events[id % EVENTS_MAX].age++;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

void events_reset(uint32_t id)
{
    pthread_mutex_lock(&lock);
    events[id % EVENTS_MAX].set = false;
    pthread_mutex_unlock(&lock);
}

/* An entry starts with the age that its waiter last saw, which older headers do not name. */
static bool has_happened(struct kfd_event_data *entry)
{
    struct event *event = &events[entry->event_id % EVENTS_MAX];
    uint64_t seen_age = 0;
    memcpy(&seen_age, entry, sizeof seen_age);
    if (!event->set && (!seen_age || seen_age == event->age))
        return false;
    event->set = false;
    if (seen_age)
        memcpy(entry, &event->age, sizeof event->age);
    return true;
}

void events_wait(struct kfd_ioctl_wait_events_args *wait)
{
    struct kfd_event_data *entries = memory_at(wait->events_ptr);
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    end.tv_nsec += MIN(wait->timeout, (uint32_t)WAIT_MAX_MS) * 1000000L;
    end.tv_sec += end.tv_nsec / 1000000000L;
    end.tv_nsec %= 1000000000L;
    bool happened = false;
    pthread_mutex_lock(&lock);
    do {
        for (uint32_t i = 0; i < wait->num_events; i++)
            happened |= has_happened(&entries[i]);
    } while (!happened && !pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &end));
    pthread_mutex_unlock(&lock);
    /* A long wait ends early as if it had happened, and HSA looks at its signals again. */
    wait->wait_result = happened || wait->timeout > WAIT_MAX_MS ? KFD_IOC_WAIT_RESULT_COMPLETE
                                                                : KFD_IOC_WAIT_RESULT_TIMEOUT;
}
