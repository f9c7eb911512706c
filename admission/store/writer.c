#include "admission/store/writer.h"

#include <libgen.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/thread.h"

enum {
    FLUSH_TIMEOUT_MS = 5000,
    FIRST_PAUSE_MS = 250,
    PAUSE_MAX_MS = 8000,
};

/* At most one for each file, so the lists are bounded by the models and the lease file. */
struct write {
    STAILQ_ENTRY(write) link;
    struct buf content;
    writer_sequel *sequel;
    int error; /* of its last try, which has been logged */
    char path[];
};

STAILQ_HEAD(write_list, write);

struct writer {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct write_list queue, failed;
    int64_t queued, tried;
    int64_t retry_at_ms, pause_ms; /* of those that failed */
    bool stopping;
};

static void free_write(struct write *write)
{
    buf_free(&write->content);
    free(write);
}

static struct write *find(const struct write_list *list, const char *path)
{
    struct write *write = STAILQ_FIRST(list);
    while (write && strcmp(write->path, path) != 0)
        write = STAILQ_NEXT(write, link);
    return write;
}

static int replace(const struct write *write)
{
    char folder[PATH_MAX];
    COPY_TEXT(folder, write->path);
    int result = file_make_folders(dirname(folder));
    return result < 0 ? result
                      : file_replace(write->path, write->content.data, write->content.size_bytes);
}

static void perform(struct write *write)
{
    int error = -replace(write);
    if (error && error != write->error)
        log_warn("cannot write %s: %s; roomd keeps trying", write->path, strerror(error));
    else if (!error && write->error)
        log_info("%s could be written after all", write->path);
    write->error = error;
    if (write->sequel)
        write->sequel(write->path, &write->content, !error);
}

static void settle(struct writer *writer, struct write *write)
{
    struct write *newer = find(&writer->queue, write->path);
    if (newer)
        newer->error = write->error;
    if (newer || !write->error) {
        free_write(write);
        return;
    }
    if (STAILQ_EMPTY(&writer->failed)) {
        writer->pause_ms = MIN(MAX(2 * writer->pause_ms, FIRST_PAUSE_MS), PAUSE_MAX_MS);
        writer->retry_at_ms = clock_now_ms() + writer->pause_ms;
    }
    STAILQ_INSERT_TAIL(&writer->failed, write, link);
}

static void enqueue(struct writer *writer, struct write *write)
{
    STAILQ_INSERT_TAIL(&writer->queue, write, link);
    writer->queued++;
}

static void queue_failed(struct writer *writer)
{
    for (struct write *write; (write = STAILQ_FIRST(&writer->failed));) {
        STAILQ_REMOVE_HEAD(&writer->failed, link);
        enqueue(writer, write);
    }
}

static void await_work(struct writer *writer)
{
    if (STAILQ_EMPTY(&writer->failed)) {
        writer->pause_ms = 0;
        pthread_cond_wait(&writer->changed, &writer->lock);
        return;
    }
    struct timespec retry = clock_timespec(writer->retry_at_ms);
    if (pthread_cond_clockwait(&writer->changed, &writer->lock, CLOCK_MONOTONIC, &retry) != 0)
        queue_failed(writer);
}

static void *run(void *argument)
{
    struct writer *writer = argument;
    pthread_mutex_lock(&writer->lock);
    while (!writer->stopping || !STAILQ_EMPTY(&writer->queue)) {
        struct write *write = STAILQ_FIRST(&writer->queue);
        if (!write) {
            await_work(writer);
            continue;
        }
        STAILQ_REMOVE_HEAD(&writer->queue, link);
        pthread_mutex_unlock(&writer->lock);
        perform(write);
        pthread_mutex_lock(&writer->lock);
        settle(writer, write);
        writer->tried++;
        pthread_cond_broadcast(&writer->changed);
    }
    pthread_mutex_unlock(&writer->lock);
    return NULL;
}

struct writer *writer_start(void)
{
    struct writer *writer = calloc(1, sizeof *writer);
    if (!writer)
        return NULL;
    pthread_mutex_init(&writer->lock, NULL);
    pthread_cond_init(&writer->changed, NULL);
    STAILQ_INIT(&writer->queue);
    STAILQ_INIT(&writer->failed);
    if (thread_start(&writer->thread, "state-writer", 0, run, writer) == 0)
        return writer;
    free(writer);
    return NULL;
}

void writer_stop(struct writer *writer)
{
    if (!writer)
        return;
    pthread_mutex_lock(&writer->lock);
    writer->stopping = true;
    queue_failed(writer);
    pthread_cond_broadcast(&writer->changed);
    pthread_mutex_unlock(&writer->lock);
    pthread_join(writer->thread, NULL);
    for (struct write *write; (write = STAILQ_FIRST(&writer->failed));) {
        STAILQ_REMOVE_HEAD(&writer->failed, link);
        free_write(write);
    }
    free(writer);
}

static struct write *find_or_queue(struct writer *writer, const char *path)
{
    struct write *write = find(&writer->queue, path);
    if (write)
        return write;
    write = find(&writer->failed, path);
    if (write) {
        STAILQ_REMOVE(&writer->failed, write, write, link);
    } else {
        size_t path_bytes = strlen(path) + 1;
        write = calloc(1, sizeof *write + path_bytes);
        if (!write)
            return NULL;
        memcpy(write->path, path, path_bytes);
    }
    enqueue(writer, write);
    return write;
}

void writer_put(struct writer *writer, const char *path, cJSON *content, writer_sequel *sequel)
{
    struct buf text = {0};
    json_print(content, &text);
    buf_putc(&text, '\n');
    pthread_mutex_lock(&writer->lock);
    struct write *write = text.failed ? NULL : find_or_queue(writer, path);
    if (write) {
        buf_free(&write->content);
        write->content = text;
        write->sequel = sequel;
        pthread_cond_broadcast(&writer->changed);
    }
    pthread_mutex_unlock(&writer->lock);
    if (!write) {
        log_warn("cannot write %s: out of memory", path);
        buf_free(&text);
    }
}

void writer_flush(struct writer *writer)
{
    struct timespec deadline = clock_timespec(clock_now_ms() + FLUSH_TIMEOUT_MS);
    pthread_mutex_lock(&writer->lock);
    for (int64_t wanted = writer->queued; writer->tried < wanted;)
        if (pthread_cond_clockwait(&writer->changed, &writer->lock, CLOCK_MONOTONIC, &deadline) !=
            0)
            break;
    pthread_mutex_unlock(&writer->lock);
}
