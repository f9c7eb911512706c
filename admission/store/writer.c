#include "admission/store/writer.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <time.h>

#include "base/file.h"
#include "base/log.h"
#include "base/thread.h"

enum {
    FLUSH_TIMEOUT_S = 5
};

/* At most one for each file, so the queue is bounded by the models and the lease file. */
struct write {
    STAILQ_ENTRY(write) link;
    struct buf content;
    char path[];
};

struct writer {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    STAILQ_HEAD(, write) queue;
    int64_t queued, written;
    bool stopping;
};

static void perform(struct write *write)
{
    int result = file_replace(write->path, write->content.data, write->content.size_bytes);
    if (result < 0)
        log_warn("cannot write %s: %s", write->path, strerror(-result));
    buf_free(&write->content);
    free(write);
}

static void *run(void *argument)
{
    struct writer *writer = argument;
    pthread_mutex_lock(&writer->lock);
    while (!writer->stopping || !STAILQ_EMPTY(&writer->queue)) {
        struct write *write = STAILQ_FIRST(&writer->queue);
        if (!write) {
            pthread_cond_wait(&writer->changed, &writer->lock);
            continue;
        }
        STAILQ_REMOVE_HEAD(&writer->queue, link);
        pthread_mutex_unlock(&writer->lock);
        perform(write);
        pthread_mutex_lock(&writer->lock);
        writer->written++;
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
    pthread_cond_broadcast(&writer->changed);
    pthread_mutex_unlock(&writer->lock);
    pthread_join(writer->thread, NULL);
    free(writer);
}

static struct write *find_or_queue(struct writer *writer, const char *path)
{
    struct write *write;
    for (write = STAILQ_FIRST(&writer->queue); write; write = STAILQ_NEXT(write, link))
        if (strcmp(write->path, path) == 0)
            return write;
    size_t path_bytes = strlen(path) + 1;
    write = calloc(1, sizeof *write + path_bytes);
    if (!write)
        return NULL;
    memcpy(write->path, path, path_bytes);
    STAILQ_INSERT_TAIL(&writer->queue, write, link);
    writer->queued++;
    return write;
}

void writer_put(struct writer *writer, const char *path, cJSON *content)
{
    struct buf text = {0};
    json_print(content, &text);
    buf_putc(&text, '\n');
    pthread_mutex_lock(&writer->lock);
    struct write *write = text.failed ? NULL : find_or_queue(writer, path);
    if (write) {
        buf_free(&write->content);
        write->content = text;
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
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += FLUSH_TIMEOUT_S;
    pthread_mutex_lock(&writer->lock);
    for (int64_t wanted = writer->queued; writer->written < wanted;)
        if (pthread_cond_timedwait(&writer->changed, &writer->lock, &deadline) != 0)
            break;
    pthread_mutex_unlock(&writer->lock);
}
