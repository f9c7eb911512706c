#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#include "admission/budget/budget.h"
#include "base/units.h"

#define GIBS(count) ((int64_t)((count) * (double)GIB))

struct box {
    struct budget_policy policy;
    struct readings readings;
    struct ledger ledger;
    struct charge evictable;
};

static struct box strix_halo(double gtt_used_gib, double available_gib)
{
    return (struct box){
        .policy = {.backend = ENGINE_BACKEND_HIP, .integrated = true, .memory_limit_bytes = -1},
        .readings = {.gtt = {READING_OK, 120 * GIB, GIBS(gtt_used_gib)},
                     .vram = {READING_OK, 512 * MIB, 0},
                     .kfd_bank_bytes = -1,
                     .hip_uses_gtt = true,
                     .apu = true,
                     .host = {READING_OK, 125 * GIB, .available_bytes = GIBS(available_gib)},
                     .runtime = {-1, -1}}};
}

static struct budget budget_of(const struct box *box)
{
    return budget_compute(&box->policy, &box->readings, &box->ledger, false);
}

static struct verdict ask(const struct box *box, int64_t device_bytes, int64_t host_bytes)
{
    struct budget budget = budget_of(box);
    return budget_decide(&budget, &(struct demand){.need = {device_bytes, host_bytes}},
                         &box->evictable);
}

static void assert_refused(struct verdict verdict, enum term term, int64_t over_bytes)
{
    assert_int_equal(verdict.outcome, OUTCOME_NO_ROOM);
    assert_int_equal(verdict.bound_by, term);
    assert_int_equal(verdict.over_bytes, over_bytes);
}

static void assert_fits(struct verdict verdict)
{
    assert_int_equal(verdict.outcome, OUTCOME_FITS);
}

static void headroom_is_the_lesser_of_gtt_and_host(void **state)
{
    (void)state;
    static const struct {
        double used_gib, available_gib; /* -1: unreadable */
        int64_t headroom_bytes;
        enum term bound_by;
    } rows[] = {
        {20, -1, 84 * GIB, TERM_GTT},
        {20, 15, 15 * GIB, TERM_HOST},
        {74.8, 100, 104 * GIB - GIBS(74.8), TERM_GTT},
        {74.8, 15, 15 * GIB, TERM_HOST},
        {74.8, 0, 0, TERM_HOST},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        struct box box = strix_halo(rows[i].used_gib, rows[i].available_gib);
        box.policy.gpu_reserve_bytes = 16 * GIB;
        if (rows[i].available_gib < 0)
            box.readings.host.state = READING_UNREADABLE;
        struct budget budget = budget_of(&box);
        struct headroom headroom = budget_headroom(&budget);
        assert_true(headroom.known);
        assert_int_equal(headroom.bytes, rows[i].headroom_bytes);
        assert_int_equal(headroom.bound_by, rows[i].bound_by);
        assert_fits(ask(&box, headroom.bytes, 0));
        assert_refused(ask(&box, headroom.bytes + 1, 0), rows[i].bound_by, 1);
    }
    struct box box = strix_halo(74.8, 15);
    assert_refused(ask(&box, 16481936998, 0), TERM_HOST, 375809638);
}

static void a_carve_out_is_its_own_pool(void **state)
{
    (void)state;
    struct box box = strix_halo(0, 20);
    box.readings.vram = (struct pool_reading){READING_OK, 96 * GIB, 24 * GIB};
    box.readings.gtt.total_bytes = 15 * GIB;
    box.readings.hip_uses_gtt = false;
    assert_fits(ask(&box, 24 * GIB, GIB));
    assert_refused(ask(&box, 73 * GIB, GIB), TERM_VRAM, GIB);
    assert_refused(ask(&box, GIB, 21 * GIB), TERM_HOST, GIB);
    assert_int_equal(budget_of(&box).terms[TERM_GTT].state, READING_ABSENT);

    box.policy.backend = ENGINE_BACKEND_VULKAN;
    struct verdict spilled = ask(&box, 80 * GIB, GIB);
    assert_fits(spilled);
    assert_int_equal(spilled.placed.vram_bytes, 72 * GIB);
    assert_int_equal(spilled.required.bytes[TERM_HOST], 9 * GIB);
    assert_refused(ask(&box, 88 * GIB, GIB), TERM_GTT, GIB);
}

static void hip_can_only_lower_the_budget(void **state)
{
    (void)state;
    struct box box = strix_halo(10, 110);
    box.readings.runtime = (struct engine_memory){62 * GIB, 500 * GIB};
    assert_refused(ask(&box, 111 * GIB, 0), TERM_GTT, GIB);
    box.readings.kfd_bank_bytes = 62 * GIB;
    assert_refused(ask(&box, 53 * GIB, 0), TERM_GTT, GIB);
    box.readings.runtime.free_bytes = 40 * GIB;
    assert_refused(ask(&box, 41 * GIB, 0), TERM_GTT, GIB);
    box.policy.backend = ENGINE_BACKEND_VULKAN;
    assert_fits(ask(&box, 100 * GIB, 0));
}

static void another_gpu_is_budgeted_by_its_runtime(void **state)
{
    (void)state;
    struct box box = strix_halo(0, 10);
    box.policy = (struct budget_policy){ENGINE_BACKEND_CUDA, .memory_limit_bytes = -1};
    box.readings.gtt.state = box.readings.vram.state = READING_ABSENT;
    assert_int_equal(budget_of(&box).terms[TERM_VRAM].state, READING_UNREADABLE);
    box.readings.runtime = (struct engine_memory){80 * GIB, 30 * GIB};
    assert_fits(ask(&box, 30 * GIB, GIB));
    assert_true(ask(&box, 80 * GIB, GIB).retryable);
    assert_false(ask(&box, 80 * GIB + 1, GIB).retryable);
    box.policy.integrated = true;
    assert_refused(ask(&box, 30 * GIB, GIB), TERM_HOST, 21 * GIB);
}

static void a_cgroup_covers_host_bytes_only(void **state)
{
    (void)state;
    struct box box = strix_halo(0, 100);
    box.readings.cgroup.state = READING_OK;
    box.readings.cgroup.limit_bytes = box.readings.cgroup.lowest_limit_bytes = 32 * GIB;
    box.readings.cgroup.usage_bytes = 26 * GIB;
    box.readings.cgroup.clean_cache_bytes = 25 * GIB;
    assert_fits(ask(&box, 60 * GIB, 31 * GIB));
    assert_refused(ask(&box, 0, 32 * GIB), TERM_CGROUP, GIB);
}

static void late_is_not_unreadable(void **state)
{
    (void)state;
    struct box box = strix_halo(0, 100);
    box.policy.memory_limit_bytes = 100 * GIB;
    box.readings.late[COUNTERS_RUNTIME] = true;
    assert_int_equal(ask(&box, GIB, 1).outcome, OUTCOME_LATE);
    assert_fits(ask(&box, 0, GIB));
    struct budget budget = budget_of(&box);
    assert_false(budget_headroom(&budget).known);

    /* Where the runtime's view is the only one. */
    box.readings.gtt.state = box.readings.vram.state = READING_ABSENT;
    assert_int_equal(ask(&box, GIB, 1).outcome, OUTCOME_LATE);
    box.readings.host.state = READING_LATE;
    assert_int_equal(ask(&box, 0, 1).outcome, OUTCOME_LATE);
    assert_fits(ask(&box, 0, 0));
}

static void unreadable_is_not_zero(void **state)
{
    (void)state;
    struct box box = strix_halo(0, 0);
    assert_refused(ask(&box, 0, 1), TERM_HOST, 1);
    box.readings.host.state = READING_UNREADABLE;
    assert_int_equal(ask(&box, 0, 1).outcome, OUTCOME_UNKNOWN);
    assert_fits(ask(&box, GIB, 1));
    box.policy.memory_limit_bytes = GIB;
    assert_fits(ask(&box, 0, GIB));
}

static void the_default_host_reserve_is_bounded(void **state)
{
    (void)state;
    static const int64_t cases[][2] = {{4 * GIB, 256 * MIB}, {100 * GIB, 3 * GIB}, {TIB, 4 * GIB}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct box box = strix_halo(0, 0);
        box.policy.host_reserve_bytes = -1;
        box.readings.host.total_bytes = cases[i][0];
        assert_int_equal(budget_of(&box).terms[TERM_HOST].headroom_bytes, -cases[i][1]);
    }
}

static void the_allocator_cap_lifts_with_headroom(void **state)
{
    (void)state;
    struct box box = strix_halo(20, 50);
    box.ledger.caps[SIDE_DEVICE] = (struct allocator_cap){true, 30 * GIB, 4 * GIB, 50 * GIB};
    assert_fits(ask(&box, 30 * GIB - 1, 0));
    assert_refused(ask(&box, 30 * GIB, 0), TERM_ALLOCATOR, 4 * GIB);
    box.readings.host.available_bytes += 4 * GIB - 1;
    assert_refused(ask(&box, 40 * GIB, 0), TERM_ALLOCATOR, 1);
    box.readings.host.available_bytes++;
    assert_fits(ask(&box, 40 * GIB, 0));
    assert_refused(ask(&box, 55 * GIB, 0), TERM_HOST, GIB);
}

static int64_t up_to(unsigned short seed[3], int64_t most_bytes)
{
    return (int64_t)(erand48(seed) * (double)most_bytes);
}

static struct box random_box(unsigned short seed[3])
{
    struct box box = strix_halo((double)up_to(seed, 120), (double)up_to(seed, 125));
    box.policy.backend = (enum engine_backend)(ENGINE_BACKEND_HIP + up_to(seed, 2));
    box.policy.gpu_reserve_bytes = up_to(seed, 4 * GIB);
    box.policy.host_reserve_bytes = up_to(seed, 4 * GIB);
    box.policy.memory_limit_bytes = up_to(seed, 2) ? up_to(seed, 128 * GIB) : -1;
    box.readings.vram.total_bytes = up_to(seed, 96 * GIB);
    box.readings.hip_uses_gtt = up_to(seed, 2);
    box.readings.host.cma_bytes = up_to(seed, box.readings.host.available_bytes / 8);
    box.readings.cgroup.state = up_to(seed, 2) ? READING_OK : READING_UNLIMITED;
    box.readings.cgroup.limit_bytes = up_to(seed, 32 * GIB);
    for (int term = 0; term < TERM_ALLOCATOR; term++) {
        box.ledger.pending.bytes[term] = up_to(seed, 8 * GIB);
        box.evictable.bytes[term] = up_to(seed, 2) * up_to(seed, 16 * GIB);
    }
    return box;
}

/* Through the inputs that an operator would change, and only for the terms that are short. */
static struct box with_more(struct box box, const struct verdict *verdict, int64_t more_bytes)
{
    int64_t *inputs[] = {&box.readings.gtt.total_bytes, &box.readings.vram.total_bytes,
                         &box.readings.host.available_bytes, &box.readings.cgroup.limit_bytes,
                         &box.policy.memory_limit_bytes};
    struct budget budget = budget_of(&box);
    for (int term = 0; term < TERM_ALLOCATOR; term++)
        if (budget.terms[term].state == READING_OK && verdict->required.bytes[term] > 0 &&
            verdict->required.bytes[term] >
                budget.terms[term].headroom_bytes + box.evictable.bytes[term])
            *inputs[term] += more_bytes;
    return box;
}

static void n_more_bytes_admit_it_and_fewer_do_not(void **state)
{
    (void)state;
    unsigned short seed[3] = {1, 2, 3};
    int refusals[TERM_COUNT] = {0};
    for (int round = 0; round < 100000; round++) {
        struct box box = random_box(seed);
        int64_t device_bytes = up_to(seed, 100 * GIB);
        int64_t host_bytes = 1 + up_to(seed, 16 * GIB);
        struct verdict verdict = ask(&box, device_bytes, host_bytes);
        if (verdict.outcome != OUTCOME_NO_ROOM)
            continue;
        refusals[verdict.bound_by]++;
        assert_int_equal(verdict.over_bytes,
                         verdict.required_bytes - verdict.headroom_bytes - verdict.evictable_bytes);
        struct box enough = with_more(box, &verdict, verdict.over_bytes);
        struct box short_by_one = with_more(box, &verdict, verdict.over_bytes - 1);
        assert_fits(ask(&enough, device_bytes, host_bytes));
        assert_refused(ask(&short_by_one, device_bytes, host_bytes), verdict.bound_by, 1);
    }
    for (int term = 0; term < TERM_ALLOCATOR; term++)
        assert_true(refusals[term] > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(headroom_is_the_lesser_of_gtt_and_host),
        cmocka_unit_test(a_carve_out_is_its_own_pool),
        cmocka_unit_test(hip_can_only_lower_the_budget),
        cmocka_unit_test(another_gpu_is_budgeted_by_its_runtime),
        cmocka_unit_test(a_cgroup_covers_host_bytes_only),
        cmocka_unit_test(unreadable_is_not_zero),
        cmocka_unit_test(late_is_not_unreadable),
        cmocka_unit_test(the_default_host_reserve_is_bounded),
        cmocka_unit_test(the_allocator_cap_lifts_with_headroom),
        cmocka_unit_test(n_more_bytes_admit_it_and_fewer_do_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
