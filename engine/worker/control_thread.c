#include "engine/worker/control_thread.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "engine/worker/process/channel.h"

enum {
    TICK_MS = 200,
    BUSY_US_PER_TICK = TICK_MS * 1000 / 20,
    THREAD_STACK_BYTES = 1 << 20,
};

static atomic_bool worked, stop_wanted;
static _Atomic float load_progress;
static _Atomic int32_t load_context;
static _Atomic enum engine_stop_mode stop_mode;
static sem_t load_asked;

/* Also keeps a PROGRESS from following READY. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct serve *serving;
static bool loaded, may_compile = true;

struct activity {
    float progress;
    long peak_rss_kib, blocks_read;
    int64_t cpu_us;
};

static struct activity measure(void)
{
    struct rusage used = {0};
    struct timeval cpu;
    getrusage(RUSAGE_SELF, &used);
    timeradd(&used.ru_utime, &used.ru_stime, &cpu);
    return (struct activity){load_progress, used.ru_maxrss, used.ru_inblock,
                             cpu.tv_sec * 1000000 + cpu.tv_usec};
}

/* libllama says nothing while it reads one large tensor or clears the KV cache, but the kernel's
 * counters move. */
static void tell_activity(const struct activity *before, const struct activity *now)
{
    bool grew = now->peak_rss_kib > before->peak_rss_kib || now->blocks_read > before->blocks_read;
    if (!loaded && now->progress > before->progress)
        channel_send(
            &(struct control_message){.kind = CONTROL_PROGRESS, .progress = now->progress});
    else if (atomic_exchange(&worked, false) || (!loaded && grew))
        channel_signal(CONTROL_WORKING);
    else if (may_compile && now->cpu_us - before->cpu_us > BUSY_US_PER_TICK)
        channel_signal(CONTROL_BUSY);
}

static void obey(const struct control_message *command)
{
    if (command->kind == CONTROL_LOAD) {
        load_context = command->context;
        sem_post(&load_asked);
    } else if (command->kind == CONTROL_SHED && serving) {
        serve_shed(serving);
    } else if (command->kind == CONTROL_STOP) {
        if (!serving)
            _exit(EXIT_SUCCESS);
        stop_mode = command->stop_mode;
        stop_wanted = true;
        serve_stop(serving);
    }
}

static void *watch(void *unused)
{
    struct activity before = measure();
    for (int64_t tick_ms = clock_now_ms() + TICK_MS;;) {
        struct control_message command;
        bool commanded = channel_receive(tick_ms, &command);
        pthread_mutex_lock(&lock);
        if (commanded) {
            obey(&command);
        } else {
            struct activity now = measure();
            tell_activity(&before, &now);
            before = now;
            tick_ms = clock_now_ms() + TICK_MS;
        }
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

int control_thread_start(struct fault *fault)
{
    sem_init(&load_asked, 0, 0);
    errno = thread_start(NULL, "control", THREAD_STACK_BYTES, watch, NULL);
    return errno ? fault_set(fault, FAULT_NO_ROOM, "cannot start a thread: %m") : 0;
}

void control_thread_note_work(void)
{
    atomic_store_explicit(&worked, true, memory_order_relaxed);
}

void control_thread_progress(float progress)
{
    load_progress = MIN(progress, 1);
}

int32_t control_thread_await_load(void)
{
    while (sem_wait(&load_asked) < 0)
        continue;
    return load_context;
}

void control_thread_serve(struct serve *serve, bool compiles_shaders)
{
    pthread_mutex_lock(&lock);
    serving = serve;
    loaded = true;
    may_compile = compiles_shaders;
    pthread_mutex_unlock(&lock);
}

bool control_thread_stop_wanted(void)
{
    return atomic_load_explicit(&stop_wanted, memory_order_relaxed);
}

enum engine_stop_mode control_thread_stop_mode(void)
{
    return stop_mode;
}
