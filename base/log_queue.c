#include "base/log_queue.h"

#include <inttypes.h>
#include <stdbool.h>
#include <string.h>
#include <time.h>

#include "base/log.h"
#include "base/thread.h"

enum {
    BATCH_BYTES = 256 << 10, /* about 1,500 refusals */
    FIELDS_MAX = 30,
    FLUSH_TIMEOUT_S = 2,
};

/* Each message is its level and its count of fields, a byte each, and then its strings. */
struct log_batch {
    char data[BATCH_BYTES];
    size_t size_bytes;
    int64_t dropped_count; /* after its last message */
};

/* Callers fill one batch while the thread writes the other. */
static struct log_batch batches[2];
static struct log_batch *filling;
static bool writing;
static int64_t dropped_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static log_sink *final_sink;

static void append(struct log_batch *batch, const char *text)
{
    batch->size_bytes = (size_t)(stpcpy(batch->data + batch->size_bytes, text) + 1 - batch->data);
}

static void enqueue(enum log_level level, const char *message, const char *const *fields)
{
    size_t size_bytes = 2 + strlen(message) + 1;
    int field_count = 0;
    for (; fields && fields[field_count] && field_count < FIELDS_MAX; field_count++)
        size_bytes += strlen(fields[field_count]) + 1;
    pthread_mutex_lock(&lock);
    struct log_batch *batch = filling;
    if (batch->dropped_count > 0 || size_bytes > BATCH_BYTES - batch->size_bytes) {
        batch->dropped_count++;
        dropped_count++;
    } else {
        batch->data[batch->size_bytes++] = (char)level;
        batch->data[batch->size_bytes++] = (char)field_count;
        append(batch, message);
        for (int i = 0; i < field_count; i++)
            append(batch, fields[i]);
    }
    pthread_mutex_unlock(&lock);
    pthread_cond_broadcast(&changed);
}

static bool is_empty(const struct log_batch *batch)
{
    return batch->size_bytes == 0 && batch->dropped_count == 0;
}

static void write_out(struct log_batch *batch)
{
    for (const char *at = batch->data; at < batch->data + batch->size_bytes;) {
        enum log_level level = (enum log_level)(unsigned char)at[0];
        int string_count = 1 + (unsigned char)at[1];
        const char *strings[1 + FIELDS_MAX + 1] = {0};
        at += 2;
        for (int i = 0; i < string_count; i++, at += strlen(at) + 1)
            strings[i] = at;
        final_sink(level, strings[0], strings + 1);
    }
    if (batch->dropped_count > 0) {
        char note[128];
        (void)snprintf(note, sizeof note,
                       "dropped %" PRId64 " log messages, because the log was not read in time",
                       batch->dropped_count);
        final_sink(LOG_LEVEL_WARN, note, NULL);
    }
    batch->size_bytes = 0;
    batch->dropped_count = 0;
}

static void *run(void *unused)
{
    (void)unused;
    for (;;) {
        pthread_mutex_lock(&lock);
        writing = false;
        pthread_cond_broadcast(&changed);
        while (is_empty(filling))
            pthread_cond_wait(&changed, &lock);
        struct log_batch *full = filling;
        filling = &batches[full == &batches[0]];
        writing = true;
        pthread_mutex_unlock(&lock);
        write_out(full);
    }
    return NULL;
}

int log_queue_start(struct fault *fault)
{
    filling = &batches[0];
    final_sink = log_get_sink();
    if (thread_start_without_signals("log-writer", run) != 0)
        return fault_no_memory(fault);
    log_set_sink(enqueue);
    return 0;
}

void log_queue_flush(void)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += FLUSH_TIMEOUT_S;
    pthread_mutex_lock(&lock);
    for (int error = 0; !error && filling && (writing || !is_empty(filling));)
        error = pthread_cond_timedwait(&changed, &lock, &deadline);
    pthread_mutex_unlock(&lock);
}

int64_t log_queue_dropped_count(void)
{
    pthread_mutex_lock(&lock);
    int64_t count = dropped_count;
    pthread_mutex_unlock(&lock);
    return count;
}
