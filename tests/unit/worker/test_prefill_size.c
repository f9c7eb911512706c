/* The size of a prompt's steps, on simulated machines. No time here is measured by the test. */
#include "tests/support/sandbox.h"

#include "base/util.h"
#include "engine/worker/generate/prefill_size.h"

enum {
    SIZES = 4,
    DEEP = 32768,
    STREAMS = 4,
    PAUSE_MS = 1000,
};

/* Tokens a second in micro-batches of 256, 512, 1,024 and 2,048, at depth 0 and at DEEP. */
struct machine {
    const char *name;
    double speeds[2][SIZES];
    double decode_ms;
    double least_ms; /* a micro-batch of a few prompt tokens */
    bool answers_apart, has_experts;
};

/* The H200's lines go through times measured there. Strix Halo's speeds are those published in
 * kyuz0/amd-strix-halo-toolboxes in August 2026. */
static const struct machine
    h200_moe = {"H200, 35B-A3B",
                {{6650, 8250, 9380, 10090}, {4130, 4700, 5050, 5240}},
                10,
                15,
                true,
                true},
    h200_dense = {"H200, 8B", {{7900, 10100, 11700, 12700}, {4900, 5600, 6100, 6300}}, 6, 14, false,
                  false},
    halo_moe = {"HIP, 35B-A3B", {{896, 1195, 1461, 1604}, {535, 629, 719, 753}},
                18.5,           40,
                true,           true},
    halo_radv =
        {"RADV, 35B-A3B", {{946, 1142, 1243, 1136}, {619, 703, 745, 653}}, 18.5, 40, true, true},
    halo_dense = {"HIP, 27B", {{375, 389, 391, 379}, {225, 226, 227, 202}}, 151, 151, true, false},
    halo_huge = {"HIP, DeepSeek", {{118, 168, 215, 229}, {71, 90, 103, 103}}, 62, 250, false, true};

static double ubatch_ms(const struct machine *machine, int32_t tokens, int32_t depth)
{
    double from = 0, from_ms = machine->least_ms;
    for (int i = 0;; i++) {
        double to = 256 << i, deep = (double)depth / DEEP;
        double to_ms =
            1000 * to * ((1 - deep) / machine->speeds[0][i] + deep / machine->speeds[1][i]);
        if (tokens <= to || i == SIZES - 1)
            return from_ms + (to_ms - from_ms) * (tokens - from) / (to - from);
        from = to;
        from_ms = to_ms;
    }
}

struct trial {
    const struct machine *machine;
    struct prefill_size prefill;
    uint32_t seed;
    int32_t stall_at; /* the step that takes 2 s longer */
    int32_t steps;
    double worst_ms;
};

static double step_ms(const struct trial *trial, struct prefill_step step)
{
    const struct machine *machine = trial->machine;
    int32_t ubatch = trial->prefill.ubatch_tokens;
    double ms = machine->answers_apart && step.decoding ? machine->decode_ms : 0;
    for (int32_t left = step.tokens + (machine->answers_apart ? 0 : step.decoding); left > 0;
         left -= ubatch)
        ms += ubatch_ms(machine, MIN(left, ubatch), step.depth + step.tokens / 2);
    return ms;
}

static struct trial start(const struct machine *machine, int32_t ubatch, int32_t pause_ms,
                          uint32_t seed)
{
    struct trial trial = {machine,
                          {.batch_tokens = 2048,
                           .ubatch_tokens = ubatch,
                           .max_pause_ms = pause_ms,
                           .answers_apart = machine->answers_apart,
                           .has_experts = machine->has_experts},
                          .seed = seed};
    prefill_size_note(&trial.prefill, (struct prefill_step){.decoding = STREAMS},
                      (int64_t)(machine->decode_ms * 1000));
    return trial;
}

/* Reads a prompt beside streams, with 3% of noise. Returns its share of the lone speed. */
static double read_prompt(struct trial *trial, int32_t first, int32_t count)
{
    int32_t ubatch = trial->prefill.ubatch_tokens, end = first + count;
    double lone_ms = 0, mixed_ms = 0;
    for (int32_t at = first; at < end; at += ubatch)
        lone_ms += step_ms(trial, (struct prefill_step){0, MIN(ubatch, end - at), at});
    for (int32_t at = first; at < end;) {
        struct prefill_step step = {STREAMS, count <= ubatch ? end - at : 0, at};
        step.tokens = prefill_size_tokens(&trial->prefill, step);
        assert_in_range(step.tokens, 1, trial->prefill.batch_tokens - STREAMS);
        step.tokens = MIN(step.tokens, end - at);
        trial->seed = trial->seed * 1664525 + 1013904223;
        double ms = step_ms(trial, step) * (0.97 + 0.06 * (trial->seed >> 16) / 65536);
        trial->worst_ms = MAX(trial->worst_ms, ms);
        mixed_ms += ms;
        ms += ++trial->steps == trial->stall_at ? 2000 : 0;
        prefill_size_note(&trial->prefill, step, (int64_t)(ms * 1000));
        at += step.tokens;
    }
    return lone_ms / mixed_ms;
}

static void expect(const struct machine *machine, int32_t ubatch, int32_t pause_ms,
                   double least_share, double worst_ms)
{
    for (uint32_t seed = 0; seed < 20; seed++) {
        struct trial trial = start(machine, ubatch, pause_ms, seed);
        trial.stall_at = (int32_t)seed;
        double share = read_prompt(&trial, 0, DEEP);
        if (share < least_share || trial.worst_ms > worst_ms)
            fail_msg("%s, micro-batch %d, seed %u: %.3f of the lone speed, a pause of %.0f ms",
                     machine->name, ubatch, seed, share, trial.worst_ms);
    }
}

static void a_prompt_keeps_its_speed_within_the_pause(void **state)
{
    (void)state;
    const struct machine *machines[] = {&h200_moe, &h200_dense, &halo_moe, &halo_radv};
    for (size_t i = 0; i < COUNT_OF(machines); i++)
        for (int32_t ubatch = 512; ubatch <= 2048; ubatch *= 2)
            expect(machines[i], ubatch, PAUSE_MS, 0.85, PAUSE_MS);
}

/* Alone, a GPU's micro-batches overlap with the CPU's work. On an H200 that was worth 7%. */
static void a_dense_model_pauses_no_longer_than_that_takes(void **state)
{
    (void)state;
    struct trial trial = start(&h200_dense, 512, PAUSE_MS, 1);
    assert_true(read_prompt(&trial, 0, DEEP / 2) >= 0.85 * 1.07);
    assert_in_range(trial.worst_ms, 1, 80);

    /* A whole one of these would take 243 ms. */
    trial = start(&h200_dense, 2048, PAUSE_MS, 1);
    assert_true(read_prompt(&trial, 0, DEEP / 2) >= 0.85);
    assert_in_range(trial.worst_ms, 1, 90);
}

static void the_pause_comes_first(void **state)
{
    (void)state;
    expect(&halo_dense, 512, PAUSE_MS, 0.7, 1.05 * PAUSE_MS);
    expect(&halo_dense, 512, 3 * PAUSE_MS, 0.85, 3 * PAUSE_MS);
    expect(&halo_moe, 2048, 400, 0.45, 1.05 * 400);
    expect(&halo_huge, 2048, 10 * PAUSE_MS, 0.85, 10 * PAUSE_MS);

    struct trial trial = start(&halo_huge, 2048, PAUSE_MS, 1);
    read_prompt(&trial, 0, 4096); /* its first step is taken blind */
    trial.worst_ms = 0;
    assert_true(read_prompt(&trial, 4096, DEEP - 4096) >= 0.35);
    assert_in_range(trial.worst_ms, 1, PAUSE_MS);
}

static void a_pause_that_no_step_can_keep_does_not_halt_the_prompt(void **state)
{
    (void)state;
    expect(&h200_moe, 2048, 10, 0.1, 2 * PAUSE_MS);
}

static void an_agents_turn_is_one_step(void **state)
{
    (void)state;
    struct trial trial = start(&h200_moe, 2048, PAUSE_MS, 1);
    read_prompt(&trial, 0, 6000);
    trial.steps = 0;
    for (int32_t turn = 0; turn < 20; turn++)
        assert_true(read_prompt(&trial, 6000 + turn * 1000, 1500) >= 0.85);
    assert_int_equal(trial.steps, 20);
}

static void deep_and_shallow_prompts_take_turns_within_the_pause(void **state)
{
    (void)state;
    struct trial trial = start(&halo_moe, 2048, PAUSE_MS, 1);
    for (int32_t turn = 0; turn < 20; turn++)
        read_prompt(&trial, turn % 2 * 3 * DEEP, 2000);
    assert_in_range(trial.worst_ms, 1, 1.1 * PAUSE_MS);
}

static void a_lone_prompt_takes_whole_micro_batches(void **state)
{
    (void)state;
    struct trial fast = start(&h200_moe, 512, PAUSE_MS, 1), slow = start(&halo_dense, 512, 1, 1);
    read_prompt(&fast, 0, 4096);
    read_prompt(&slow, 0, 4096);
    assert_int_equal(prefill_size_tokens(&fast.prefill, (struct prefill_step){0}), 2048);
    assert_int_equal(prefill_size_tokens(&slow.prefill, (struct prefill_step){0}), 512);
}

static void a_lone_step_of_several_micro_batches_keeps_no_newcomer_waiting(void **state)
{
    (void)state;
    struct trial trial = start(&halo_moe, 256, PAUSE_MS, 1);
    read_prompt(&trial, 0, 4096);
    assert_int_equal(prefill_size_tokens(&trial.prefill, (struct prefill_step){0}), 256);
}

/* Attention can make a token many times dearer than short prompts have shown. */
static void costs_from_short_prompts_never_make_a_step_of_several_micro_batches(void **state)
{
    (void)state;
    struct prefill_size prefill = {.batch_tokens = 2048, .ubatch_tokens = 512};
    for (int i = 0; i < PREFILL_SAMPLES; i++)
        prefill_size_note(&prefill, (struct prefill_step){1, i % 2 ? 20 : 60, 0},
                          i % 2 ? 200 : 400);
    assert_in_range(prefill_size_tokens(&prefill, (struct prefill_step){1, 0, 2048}), 1, 511);
}

static void endless_small_requests_take_a_tenth_of_the_time(void **state)
{
    (void)state;
    struct prefill_size prefill = {0};
    int64_t held_us = 0, all_us = 0;
    while (all_us < 200000000) {
        bool held = prefill_size_may_hold(&prefill);
        int64_t step_us = held ? 25000 : 900000;
        prefill_size_note_hold(&prefill, held, step_us);
        held_us += held * step_us;
        all_us += step_us;
    }
    assert_in_range(held_us, all_us / 10, all_us / 10 + 2000000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(endless_small_requests_take_a_tenth_of_the_time),
        cmocka_unit_test(a_prompt_keeps_its_speed_within_the_pause),
        cmocka_unit_test(a_dense_model_pauses_no_longer_than_that_takes),
        cmocka_unit_test(the_pause_comes_first),
        cmocka_unit_test(a_pause_that_no_step_can_keep_does_not_halt_the_prompt),
        cmocka_unit_test(an_agents_turn_is_one_step),
        cmocka_unit_test(deep_and_shallow_prompts_take_turns_within_the_pause),
        cmocka_unit_test(a_lone_prompt_takes_whole_micro_batches),
        cmocka_unit_test(a_lone_step_of_several_micro_batches_keeps_no_newcomer_waiting),
        cmocka_unit_test(costs_from_short_prompts_never_make_a_step_of_several_micro_batches),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
