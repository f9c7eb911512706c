/* Who gets the room when requests that grow together run short of it. */
#include <pthread.h>

#include "base/account.h"
#include "base/units.h"
#include "tests/support/sandbox.h"

/* The smallest ceiling, of which large requests may have 56 MiB. */
#define CEILING_BYTES (64 * MIB)

struct request {
    int64_t first_bytes, more_bytes;
    pthread_barrier_t *together;
    pthread_t thread;
    bool passed;
    int64_t held_bytes; /* by all, once it had grown */
};

static void *grow(void *data)
{
    struct request *request = data;
    struct account_share share = {0};
    struct fault fault;
    account_enter(&share);
    request->passed = account_charge((size_t)request->first_bytes, &fault) == 0;
    pthread_barrier_wait(request->together);
    request->passed &= account_charge((size_t)request->more_bytes, &fault) == 0;
    request->held_bytes = account_read().held_bytes;
    /* A refused request takes a while to give its memory back. */
    nanosleep(&(struct timespec){.tv_nsec = 50000000}, NULL);
    account_close();
    return NULL;
}

static int count_passed(struct request *requests, unsigned count)
{
    pthread_barrier_t together;
    pthread_barrier_init(&together, NULL, count);
    account_follow(0);
    for (unsigned i = 0; i < count; i++) {
        requests[i].together = &together;
        assert_int_equal(pthread_create(&requests[i].thread, NULL, grow, &requests[i]), 0);
    }
    int passed = 0;
    for (unsigned i = 0; i < count; i++) {
        pthread_join(requests[i].thread, NULL);
        assert_true(requests[i].held_bytes <= CEILING_BYTES);
        passed += requests[i].passed;
    }
    pthread_barrier_destroy(&together);
    assert_int_equal(account_read().held_bytes, 0);
    return passed;
}

static void a_burst_loses_only_those_that_must_make_room(void **state)
{
    (void)state;
    struct request requests[8];
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        requests[i] = (struct request){.first_bytes = 7 * MIB, .more_bytes = 7 * MIB};
    assert_in_range(count_passed(requests, COUNT_OF(requests)), 4, 7);
}

static void the_largest_outlasts_the_others(void **state)
{
    (void)state;
    struct request requests[] = {{.first_bytes = 10 * MIB, .more_bytes = 30 * MIB},
                                 {.first_bytes = 30 * MIB, .more_bytes = 20 * MIB},
                                 {.first_bytes = 10 * MIB, .more_bytes = 30 * MIB}};
    count_passed(requests, COUNT_OF(requests));
    assert_true(requests[1].passed);
}

static void one_that_cannot_fit_alone_displaces_nobody(void **state)
{
    (void)state;
    struct request requests[] = {{.first_bytes = 40 * MIB, .more_bytes = 40 * MIB},
                                 {.first_bytes = 10 * MIB, .more_bytes = 30 * MIB}};
    assert_int_equal(count_passed(requests, COUNT_OF(requests)), 1);
    assert_true(requests[1].passed);
}

static void the_wait_ends_if_nobody_gives_way(void **state)
{
    (void)state;
    struct account_share holder = {0};
    struct fault fault;
    account_enter(&holder);
    assert_int_equal(account_charge(30 * MIB, &fault), 0);
    struct account_share grower = {0};
    account_enter(&grower);
    account_follow(0);
    assert_int_equal(account_charge(20 * MIB, &fault), 0);
    assert_int_equal(account_charge(20 * MIB, &fault), -1);
    assert_int_equal(fault.kind, FAULT_QUEUE_FULL);
    account_close();
    account_enter(&holder);
    account_close();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_burst_loses_only_those_that_must_make_room),
        cmocka_unit_test(the_largest_outlasts_the_others),
        cmocka_unit_test(one_that_cannot_fit_alone_displaces_nobody),
        cmocka_unit_test(the_wait_ends_if_nobody_gives_way),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
