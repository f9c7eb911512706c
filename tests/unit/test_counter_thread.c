#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "admission/counter_thread.h"

/* Every engine and lender that there can be, as trees, and new ones in each round. */
static void the_fullest_sample_is_filled_in(void **state)
{
    (void)state;
    pid_t child = fork();
    if (child == 0)
        _exit(prctl(PR_SET_PDEATHSIG, SIGKILL) || pause());
    struct config config = {.probe_root = "", .gpu = "", .gpu_pool = "auto"};
    struct mailbox mailbox;
    struct fault fault;
    static struct sample sample;
    assert_int_equal(mailbox_open(&mailbox, &fault), 0);
    struct counter_thread *counters =
        counter_thread_start(&config, &(struct engine_device){.backend = ENGINE_BACKEND_CPU},
                             &mailbox, &sample.readings, &fault);
    assert_non_null(counters);

    size_t found_count = 0;
    sample.process_count = PROCESSES_MAX;
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < PROCESSES_MAX; i++)
            sample.processes[i] =
                (struct sampled_process){.holder_serial = 1 + round * PROCESSES_MAX + i,
                                         .pid = child,
                                         .keeper_pid = getpid()};
        bool late = true;
        for (int tries = 0; late && tries < 30; tries++) { /* as some may be on a busy machine */
            struct message message;
            counter_thread_take(counters, &sample);
            assert_int_equal(mailbox_receive(&mailbox, CLOCK_NEVER, &message, 1), 1);
            late = false;
            for (int i = 0; i < PROCESSES_MAX; i++)
                late |= sample.processes[i].late;
        }
        for (int i = 0; i < PROCESSES_MAX; i++)
            found_count += sample.processes[i].found && sample.processes[i].usage.host_bytes > 0;
    }
    counter_thread_stop(counters);
    mailbox_close(&mailbox);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    assert_int_equal(found_count, 3 * PROCESSES_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_fullest_sample_is_filled_in)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
