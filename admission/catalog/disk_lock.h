/* A lock that is held across disk accesses. A disk can hang, and each thread that waits keeps a
 * connection, so only a part of max_connections may wait for long, at all such locks together. */
#ifndef ADMISSION_CATALOG_DISK_LOCK_H
#define ADMISSION_CATALOG_DISK_LOCK_H

#include <pthread.h>
#include <stdatomic.h>

#include "config/config.h"

/* Initialise the mutex, and zero the rest. */
struct disk_lock {
    pthread_mutex_t mutex;
    atomic_bool late; /* its holder has kept another waiting for long */
};

/* From now on the calling thread always waits, and is not counted. */
void disk_lock_exempt_thread(void);

/* Fails with FAULT_QUEUE_FULL. */
int disk_lock_take(struct disk_lock *lock, const struct config *config, struct fault *fault);
void disk_lock_release(struct disk_lock *lock);

#endif
