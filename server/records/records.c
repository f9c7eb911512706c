#include "server/records/records.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <time.h>

#include "base/clock.h"
#include "base/text.h"

/* There is at most one for each connection. */
struct open_record {
    struct record own; /* first, so that its pointer is this one's */
    bool listed;
    /* Under the lock. */
    struct record shown;
    TAILQ_ENTRY(open_record) link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static TAILQ_HEAD(, open_record) under_way = TAILQ_HEAD_INITIALIZER(under_way);
static atomic_size_t under_way_count;
static struct record ring[RECORDS_RECENT_MAX];
static size_t ended_count;

struct record *records_open(void)
{
    struct open_record *entry = calloc(1, sizeof *entry);
    if (!entry)
        return NULL;
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    entry->own.unix_ms = wall.tv_sec * 1000 + wall.tv_nsec / 1000000;
    entry->own.phase_since_us = clock_kernel_us();
    text_random_hex(entry->own.id, sizeof entry->own.id);
    return &entry->own;
}

void records_list(struct record *record)
{
    struct open_record *entry = (struct open_record *)record;
    entry->listed = true;
    pthread_mutex_lock(&lock);
    entry->shown = *record;
    TAILQ_INSERT_TAIL(&under_way, entry, link);
    under_way_count++;
    pthread_mutex_unlock(&lock);
}

void records_publish(struct record *record)
{
    struct open_record *entry = (struct open_record *)record;
    if (!entry->listed)
        return;
    pthread_mutex_lock(&lock);
    entry->shown = *record;
    pthread_mutex_unlock(&lock);
}

void records_close(struct record *record, bool keep)
{
    struct open_record *entry = (struct open_record *)record;
    pthread_mutex_lock(&lock);
    if (entry->listed)
        TAILQ_REMOVE(&under_way, entry, link);
    under_way_count -= entry->listed;
    if (keep)
        ring[ended_count++ % RECORDS_RECENT_MAX] = *record;
    pthread_mutex_unlock(&lock);
    free(entry);
}

/* 0 is the newest. NULL past the oldest. */
static const struct record *recent_at(size_t age)
{
    return age < MIN(ended_count, (size_t)RECORDS_RECENT_MAX)
               ? &ring[(ended_count - 1 - age) % RECORDS_RECENT_MAX]
               : NULL;
}

void records_copy(struct buf *running, struct buf *recent, size_t recent_count)
{
    /* Growing may wait for room, so it comes before the lock. */
    size_t running_count = under_way_count;
    buf_reserve(running, running_count * sizeof(struct record));
    if (recent)
        buf_reserve(recent, MIN(recent_count, (size_t)RECORDS_RECENT_MAX) * sizeof(struct record));
    const struct open_record *entry = NULL;
    pthread_mutex_lock(&lock);
    TAILQ_FOREACH (entry, &under_way, link) {
        if (running_count-- == 0)
            break;
        struct record copy = entry->shown;
        record_enter(&copy, copy.phase);
        buf_add(running, &copy, sizeof copy);
    }
    for (size_t age = 0; age < recent_count && recent_at(age); age++)
        buf_add(recent, recent_at(age), sizeof(struct record));
    pthread_mutex_unlock(&lock);
}

struct earlier_search {
    const struct record *record;
    const struct prompt_print *prints;
    size_t count;
    const struct record *best;
};

static int compare_sizes(const void *left, const void *right)
{
    const struct prompt_print *a = left, *b = right;
    return (a->size_bytes > b->size_bytes) - (a->size_bytes < b->size_bytes);
}

static void consider(struct earlier_search *search, const struct record *other)
{
    if (other->print.size_bytes <= (search->best ? search->best->print.size_bytes : 0) ||
        other->caller.key_hash != search->record->caller.key_hash ||
        strcmp(other->model, search->record->model) != 0)
        return;
    const struct prompt_print *print =
        bsearch(&other->print, search->prints, search->count, sizeof *print, compare_sizes);
    if (print && print->hash == other->print.hash)
        search->best = other;
}

void records_find_earlier(const struct record *record, const struct prompt_print *prints,
                          size_t count, char out_id[REQUEST_ID_BYTES])
{
    struct earlier_search search = {record, prints, count, NULL};
    const struct open_record *entry = NULL;
    pthread_mutex_lock(&lock);
    TAILQ_FOREACH (entry, &under_way, link)
        consider(&search, &entry->shown);
    for (size_t age = 0; recent_at(age); age++)
        consider(&search, recent_at(age));
    if (search.best)
        memcpy(out_id, search.best->id, REQUEST_ID_BYTES);
    pthread_mutex_unlock(&lock);
}
