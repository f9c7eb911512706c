#include "server/chat/template/cache.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "server/chat/template/learning.h"

enum {
    CACHED_MAX = 16
};

/* Most recently used first. The list counts as one holder of each. */
static TAILQ_HEAD(known_list, known_template) cached = TAILQ_HEAD_INITIALIZER(cached);
static size_t cached_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void destroy(struct known_template *known)
{
    jinja_free(known->parsed);
    syntax_free(known->syntax);
    free(known);
}

void known_template_release(struct known_template *known)
{
    pthread_mutex_lock(&lock);
    bool last = --known->holders == 0;
    pthread_mutex_unlock(&lock);
    if (last)
        destroy(known);
}

static struct known_template *find(const char *source)
{
    struct known_template *known;
    pthread_mutex_lock(&lock);
    TAILQ_FOREACH (known, &cached, link)
        if (strcmp(known->source, source) == 0)
            break;
    if (known) {
        known->holders++;
        TAILQ_REMOVE(&cached, known, link);
        TAILQ_INSERT_HEAD(&cached, known, link);
    }
    pthread_mutex_unlock(&lock);
    return known;
}

/* Two threads may add the same template; the unused copy then ages out. */
static void keep(struct known_template *known)
{
    struct known_template *oldest = NULL;
    pthread_mutex_lock(&lock);
    if (cached_count == CACHED_MAX) {
        oldest = TAILQ_LAST(&cached, known_list);
        TAILQ_REMOVE(&cached, oldest, link);
    } else {
        cached_count++;
    }
    known->holders++;
    TAILQ_INSERT_HEAD(&cached, known, link);
    pthread_mutex_unlock(&lock);
    if (oldest)
        known_template_release(oldest);
}

struct known_template *known_template_get(const char *source, struct fault *fault)
{
    struct known_template *known = find(source);
    if (known)
        return known;
    size_t size_bytes = strlen(source);
    known = calloc(1, sizeof *known + size_bytes + 1);
    if (!known) {
        fault_no_memory(fault);
        return NULL;
    }
    memcpy(known->source, source, size_bytes + 1);
    known->holders = 1;
    known->parsed = jinja_parse(source, size_bytes, fault);
    if (!known->parsed || quirks_find(known->parsed, &known->quirks, fault) < 0 ||
        controls_find(known->parsed, source, known->quirks, &known->controls, fault) < 0) {
        destroy(known);
        return NULL;
    }
    known->syntax = template_learn(known, NULL, fault);
    if (!known->syntax) {
        destroy(known);
        return NULL;
    }
    keep(known);
    return known;
}
