#include <semaphore.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/thread.h"
#include "engine/interface/launch.h"
#include "tests/support/sandbox.h"

enum {
    NAME_BYTES = 16,
    SLOW_END_US = 100000,
};

static void *read_own_name(void *out)
{
    pthread_getname_np(pthread_self(), out, NAME_BYTES);
    return NULL;
}

static void a_thread_has_its_name_before_its_work_begins(void **state)
{
    (void)state;
    for (int i = 0; i < 200; i++) {
        char name[NAME_BYTES] = "";
        pthread_t thread;
        assert_int_equal(thread_start(&thread, "a-name-that-is-too-long", 0, read_own_name, name),
                         0);
        pthread_join(thread, NULL);
        assert_string_equal(name, "a-name-that-is-");
    }
}

/* Its destructor stands for a library's, which runs after the supervisor's last report. */
static pthread_key_t ending_key;

struct ending {
    useconds_t takes_us;
    sem_t exited;
    atomic_bool is_over;
};

static void end_slowly(void *data)
{
    struct ending *ending = data;
    usleep(ending->takes_us);
    ending->is_over = true;
}

static void take_report(void *owner, const struct engine_report *report)
{
    struct ending *ending = owner;
    if (report->kind != ENGINE_EXITED)
        return;
    pthread_setspecific(ending_key, ending);
    sem_post(&ending->exited);
}

/* One with a declared size plans without a process. */
static void run_engine(struct ending *ending)
{
    static const char *const words[] = {"unused", NULL};
    static const struct engine_command command = {.words = words, .declared.host_bytes = 1};
    static const struct engine_options options;
    sem_init(&ending->exited, false, 0);
    struct engine *engine = engine_start(&(struct engine_launch){.name = "e",
                                                                 .options = &options,
                                                                 .command = &command,
                                                                 .report = take_report,
                                                                 .owner = ending});
    assert_non_null(engine);
    engine_stop(engine, ENGINE_STOP_MODE_DROP);
    sem_wait(&ending->exited);
    engine_free(engine);
}

static void no_supervisor_outlasts_the_wait_for_ended_engines(void **state)
{
    (void)state;
    static struct ending earlier = {.takes_us = 2 * SLOW_END_US}, last = {.takes_us = SLOW_END_US};
    assert_int_equal(pthread_key_create(&ending_key, end_slowly), 0);
    run_engine(&earlier);
    run_engine(&last);
    engine_join_ended();
    assert_true(last.is_over);
    assert_true(earlier.is_over);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thread_has_its_name_before_its_work_begins),
        cmocka_unit_test(no_supervisor_outlasts_the_wait_for_ended_engines),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
