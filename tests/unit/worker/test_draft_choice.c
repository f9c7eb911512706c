/* The choice of drafts and their learnt costs, on simulated devices. */
#include "tests/support/sandbox.h"

#include "engine/worker/draft/hit_rate.h"
#include "engine/worker/generate/draft_choice.h"

enum {
    SLOTS = 16,
    EVEN_TOKENS = 3,
    STEPS = 3000,
    STALL_EVERY = 97,
};

/* In microseconds. A new shape's first two steps each take `change` more. */
struct device {
    double step, stream, draft, pass, change;
};

static const struct device fast_memory = {9000, 1500, 1400, 900, 9000};
static const struct device slow_memory = {72000, 4000, 5000, 5000, 9000};

struct trial {
    struct device device;
    int32_t streams;
    double right; /* how often a guess is */
    bool lasting;
    int32_t guess_every; /* steps, for a source that does not last */
    int32_t slow_from;   /* the step from which a neighbour halves the device's speed, or 0 */
};

static struct {
    const struct trial *trial;
    struct hit_rates rates[SLOTS];
    int32_t step, changes;
    uint64_t random;
} world;

static double chance(const void *source, int32_t slot, int32_t depth)
{
    (void)source;
    const struct trial *trial = world.trial;
    if (trial->lasting)
        return hit_rates_chance(&world.rates[slot], depth);
    return !slot && world.step % trial->guess_every == 0 ? trial->right : 0;
}

static double draw(void)
{
    return (double)(sampler_key(1, world.random++) >> 11) * 0x1p-53;
}

static double time_us(const struct device *device, int32_t streams, int32_t drafts)
{
    return device->step + device->stream * streams + device->draft * drafts;
}

/* Tokens a microsecond, if every step has drafts of this length. */
static double fixed_rate(const struct trial *trial, int32_t length)
{
    double tokens = 1;
    for (int32_t i = 0; i < length; i++)
        tokens = 1 + tokens * trial->right;
    return trial->streams * tokens /
           (time_us(&trial->device, trial->streams, trial->streams * length) +
            trial->device.pass * length);
}

static struct step_size choose(const struct draft_cost *costs, struct draft_offer *offers)
{
    const struct trial *trial = world.trial;
    struct draft_source_ops ops = {.lasting = trial->lasting, .chance = chance};
    struct draft_choice choice = {
        .costs = costs,
        .sources = &(struct draft_source){&ops, NULL},
        .offers = offers,
        .slot_count = trial->streams,
        .limits = {63, EVEN_TOKENS, .uneven = !trial->lasting},
        .plain = {.streams = trial->streams,
                  .context_tokens = (int64_t)trial->streams * (20000 + world.step)},
    };
    for (int32_t slot = 0; slot < trial->streams; slot++) {
        offers[slot] = (struct draft_offer){.streams = true, .tokens_max = 100};
        hit_rates_age(&world.rates[slot]);
    }
    draft_choice_begin(&choice);
    draft_choice_add(&choice, 0);
    if (choice.best.draft_tokens && draft_cost_needs_plain(costs, choice.best))
        draft_choice_begin(&choice);
    return choice.best;
}

/* The speed that the choice reaches, as a share of that of the best fixed length. */
static double simulate(struct trial trial)
{
    memset(&world, 0, sizeof world);
    world.trial = &trial;
    struct draft_cost costs = {0};
    double tokens = 0, total_us = 0;
    for (int32_t last_drafts = -1, repeats = 0; world.step < STEPS; world.step++) {
        struct draft_offer offers[SLOTS];
        struct step_size size = choose(&costs, offers);
        repeats = size.draft_tokens == last_drafts ? repeats + 1 : 0;
        world.changes += !repeats;
        last_drafts = size.draft_tokens;
        for (int32_t slot = 0; slot < trial.streams; slot++) {
            int32_t right = 0;
            while (right < offers[slot].drafts && draw() < trial.right)
                right++;
            hit_rates_add(&world.rates[slot], offers[slot].drafts, right);
            tokens += 1 + right;
        }
        double step_us = time_us(&trial.device, trial.streams, size.draft_tokens) +
                         (repeats < 2 ? trial.device.change : 0);
        double pass_us = trial.device.pass * size.longest[0] * trial.lasting;
        total_us += step_us + pass_us;
        double noise = (0.97 + 0.06 * draw()) * (world.step % STALL_EVERY ? 1 : 50) *
                       (trial.slow_from && world.step >= trial.slow_from ? 2 : 1);
        draft_cost_note(&costs, size, (int64_t)(step_us * noise),
                        (int64_t[DRAFT_SOURCES_MAX]){(int64_t)(pass_us * noise)});
    }
    double best = 0;
    for (int32_t length = 0; length <= (trial.lasting ? EVEN_TOKENS : 0); length++)
        best = MAX(best, fixed_rate(&trial, length));
    return tokens / total_us / best;
}

static void a_head_finds_the_best_length_for_its_acceptance_and_load(void **state)
{
    (void)state;
    const struct device devices[] = {fast_memory, slow_memory};
    const double rights[] = {0, 0.4, 0.6, 0.8, 0.95};
    for (size_t i = 0; i < COUNT_OF(devices) * COUNT_OF(rights); i++) {
        for (int32_t streams = 1; streams <= SLOTS; streams *= 2) {
            struct trial trial = {devices[i % 2], streams, rights[i / 2], .lasting = true};
            double share = simulate(trial);
            if (share < 0.97)
                fail_msg("device %zu, %d streams, %.2f right: %.3f after %d changes", i % 2,
                         streams, trial.right, share, world.changes);
        }
    }
}

static void a_neighbour_on_the_device_does_not_end_drafting(void **state)
{
    (void)state;
    assert_true(simulate((struct trial){slow_memory, 1, 0.8, true, .slow_from = 500}) > 0.97);
}

static void stray_matches_in_fresh_text_cost_nothing(void **state)
{
    (void)state;
    for (int32_t streams = 1; streams <= SLOTS; streams *= 4)
        assert_true(simulate((struct trial){fast_memory, streams, 0.5, .guess_every = 10}) > 0.995);
}

/* For one of 16 streams, when only plain steps have been timed. */
static int32_t first_drafts(double right)
{
    struct trial trial = {fast_memory, SLOTS, 0, .guess_every = 1};
    memset(&world, 0, sizeof world);
    world.trial = &trial;
    struct draft_cost costs = {0};
    struct draft_offer offers[SLOTS];
    for (int i = 0; i < 2 * DRAFT_COST_SAMPLES; i++)
        draft_cost_note(&costs, choose(&costs, offers), 8000, (int64_t[DRAFT_SOURCES_MAX]){0});
    trial.right = right;
    return choose(&costs, offers).draft_tokens;
}

static void a_slight_promise_buys_no_trial_of_a_brief_shape(void **state)
{
    (void)state;
    assert_int_equal(first_drafts(0.7), 0);
    assert_true(first_drafts(0.99) > 0);
}

static void a_copy_is_drafted_in_spite_of_the_change_of_shape(void **state)
{
    (void)state;
    assert_true(simulate((struct trial){fast_memory, 1, 0.97, .guess_every = 1}) > 3);
    assert_true(simulate((struct trial){fast_memory, 16, 0.99, .guess_every = 1}) > 1.02);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_head_finds_the_best_length_for_its_acceptance_and_load),
        cmocka_unit_test(a_neighbour_on_the_device_does_not_end_drafting),
        cmocka_unit_test(stray_matches_in_fresh_text_cost_nothing),
        cmocka_unit_test(a_slight_promise_buys_no_trial_of_a_brief_shape),
        cmocka_unit_test(a_copy_is_drafted_in_spite_of_the_change_of_shape),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
