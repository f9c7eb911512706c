#include <poll.h>

#include "admission/internal.h"
#include "tests/support/sandbox.h"

enum {
    DEADLINE_MS = 120000
};

static void assert_answered(struct admission *admission)
{
    struct fault fault;
    struct ticket *ticket =
        ticket_open(admission, &(struct admission_request){.kind = REQUEST_BUDGET}, &fault);
    assert_non_null(ticket);
    struct pollfd news = {.fd = ticket_fd(ticket), .events = POLLIN};
    assert_int_equal(poll(&news, 1, DEADLINE_MS), 1);
    assert_int_equal(ticket_state(ticket), TICKET_DONE);
    ticket_close(ticket);
}

/* As when a thread that answers /health is starved while it has the lock. */
static void it_does_not_wait_for_the_lock_of_its_health(void **state)
{
    (void)state;
    struct fault fault;
    enum config_action action = CONFIG_RUN;
    char *words[] = {"roomd", "--state-dir", (char *)sandbox_path("state"), NULL};
    struct config *config = config_load(3, words, &action, &fault);
    assert_non_null(config);
    struct admission *admission =
        admission_start(config, &(struct engine_device){.backend = ENGINE_BACKEND_CPU}, &fault);
    assert_non_null(admission);

    pthread_mutex_lock(&admission->health_lock);
    /* Each takes a sample, after which the thread has health to publish. */
    assert_answered(admission);
    assert_answered(admission);
    pthread_mutex_unlock(&admission->health_lock);

    admission_stop(admission);
    config_unref(config);
}

int main(void)
{
    const struct CMUnitTest tests[] = {sandbox_test(it_does_not_wait_for_the_lock_of_its_health)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
