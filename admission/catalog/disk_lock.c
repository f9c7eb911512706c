#include "admission/catalog/disk_lock.h"

#include <time.h>

enum {
    LATE_AFTER_S = 1,
    CONNECTIONS_PER_WAITER = 2,
};

static atomic_int late_waiters;
static _Thread_local bool is_exempt;

void disk_lock_exempt_thread(void)
{
    is_exempt = true;
}

static bool take_soon(struct disk_lock *lock)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += lock->late ? 0 : LATE_AFTER_S;
    return pthread_mutex_timedlock(&lock->mutex, &deadline) == 0;
}

int disk_lock_take(struct disk_lock *lock, const struct config *config, struct fault *fault)
{
    if (is_exempt) {
        pthread_mutex_lock(&lock->mutex);
        return 0;
    }
    if (take_soon(lock))
        return 0;
    lock->late = true;
    int most = MAX(config->max_connections / CONNECTIONS_PER_WAITER, 1);
    bool waits = ++late_waiters <= most;
    if (waits)
        pthread_mutex_lock(&lock->mutex);
    late_waiters--;
    return waits ? 0
                 : fault_set(fault, FAULT_QUEUE_FULL,
                             "a disk with models is not answering, and %d requests already wait "
                             "for it; try again shortly",
                             most);
}

void disk_lock_release(struct disk_lock *lock)
{
    lock->late = false;
    pthread_mutex_unlock(&lock->mutex);
}
