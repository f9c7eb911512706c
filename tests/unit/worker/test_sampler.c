#include "tests/support/sandbox.h"

#include <math.h>

#include "engine/worker/sample/logits.h"
#include "engine/worker/sample/sampler.h"

enum {
    VOCABULARY = 301, /* not a whole number of vectors */
    DRAWS = 20000,
};

static struct sampler_scratch scratch;

static int set_up(void **state)
{
    (void)state;
    return sampler_scratch_init(&scratch, VOCABULARY);
}

static int tear_down(void **state)
{
    (void)state;
    sampler_scratch_free(&scratch);
    return 0;
}

static void make_logits(float *logits, int32_t count, uint64_t seed, double spread)
{
    for (int32_t i = 0; i < count; i++) {
        double uniform = (double)(sampler_key(seed, (uint64_t)i) >> 11 | 1) * 0x1p-53;
        logits[i] = (float)(-spread * log(uniform) - 4);
    }
}

/* Adds each token's probability under libllama's own samplers, in llama-server's order, in the
 * draws in which XTC acts or in the others. */
static void reference(const float *logits, const struct sampling *sampling, bool excludes,
                      double *out)
{
    llama_token_data data[VOCABULARY];
    llama_token_data_array array = {data, 0, -1, false};
    /* A banned token would make the entropy of its typical sampler NAN. */
    for (llama_token i = 0; i < VOCABULARY; i++)
        if (logits[i] > -INFINITY)
            data[array.size++] = (llama_token_data){i, logits[i], 0};
    struct llama_sampler *chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
    if (sampling->top_n_sigma > 0)
        llama_sampler_chain_add(chain,
                                llama_sampler_init_top_n_sigma((float)sampling->top_n_sigma));
    llama_sampler_chain_add(chain, llama_sampler_init_top_k((int32_t)sampling->top_k));
    llama_sampler_chain_add(chain, llama_sampler_init_typical((float)sampling->typical_p, 0));
    llama_sampler_chain_add(chain, llama_sampler_init_top_p((float)sampling->top_p, 0));
    llama_sampler_chain_add(chain, llama_sampler_init_min_p((float)sampling->min_p, 0));
    llama_sampler_chain_add(chain,
                            llama_sampler_init_xtc(excludes, (float)sampling->xtc_threshold, 0, 1));
    llama_sampler_chain_add(chain, llama_sampler_init_temp_ext((float)sampling->temperature,
                                                               (float)sampling->dynatemp_range,
                                                               (float)sampling->dynatemp_exponent));
    llama_sampler_chain_add(chain, llama_sampler_init_dist(1));
    llama_sampler_apply(chain, &array);
    llama_sampler_free(chain);
    for (size_t i = 0; i < array.size; i++)
        out[array.data[i].id] += array.data[i].p * (excludes ? sampling->xtc_probability
                                                             : 1 - sampling->xtc_probability);
}

static void expect_reference_distribution(const struct sampling *sampling, uint64_t seed)
{
    float logits[VOCABULARY];
    make_logits(logits, VOCABULARY, seed, 1);
    logits[seed % VOCABULARY] = -INFINITY;
    double wanted[VOCABULARY] = {0};
    reference(logits, sampling, false, wanted);
    reference(logits, sampling, true, wanted);
    int counts[VOCABULARY] = {0};
    for (uint64_t draw = 0; draw < DRAWS; draw++)
        counts[sampler_draw(logits, sampling, sampler_key(~seed, draw), &scratch)]++;

    double chi_square = 0, cells = 0;
    for (int i = 0; i < VOCABULARY; i++) {
        double expected = wanted[i] * DRAWS, off = counts[i] - expected;
        assert_true(expected > 0 || !counts[i]);
        assert_true(fabs(off) < 5 * sqrt(expected) + 3);
        if (expected >= 5) {
            chi_square += off * off / expected;
            cells++;
        }
    }
    assert_true(chi_square < cells + 5 * sqrt(2 * cells));
}

static void draws_as_libllama_does(void **state)
{
    (void)state;
    static const double settings[][4] = {
        /* temperature, top_k, top_p, min_p */
        {0.8, 40, 0.95, 0.05}, {1, 0, 1, 0},  {1.5, 0, 0.8, 0},   {2, 0, 0.9, 0.02},
        {1, 0, 1, 0.03},       {3, 7, 1, 0},  {0.3, 100, 0.7, 0}, {0, 40, 0.95, 0.05},
        {1, 1000, 0, 0},       {1, 40, 1, 1},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        const double *row = settings[i];
        struct sampling sampling = {.temperature = row[0],
                                    .top_k = row[1],
                                    .top_p = row[2],
                                    .min_p = row[3],
                                    .typical_p = 1};
        expect_reference_distribution(&sampling, i + 1);
    }
}

static void cuts_at_n_sigma_as_libllama_does(void **state)
{
    (void)state;
    static const struct sampling settings[] = {
        {.top_n_sigma = 3, .temperature = 5, .top_p = 1},
        {.top_n_sigma = 4, .temperature = 5, .top_p = 0.9},
        {.top_n_sigma = 2, .temperature = 5, .top_p = 0.95, .top_k = 40, .min_p = 0.01},
        {.top_n_sigma = 0.01, .temperature = 1, .top_p = 1},
        {.top_n_sigma = -1, .temperature = 1, .top_p = 1},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        struct sampling sampling = settings[i];
        sampling.typical_p = 1;
        expect_reference_distribution(&sampling, i + 1);
    }
}

static void typical_xtc_and_dynamic_temperature_are_libllamas(void **state)
{
    (void)state;
    static const double settings[][9] = {
        /* temperature, top_k, top_p, min_p, typical_p, XTC's chance and threshold, range, power */
        {1, 0, 1, 0, 0.5},
        {2, 40, 0.9, 0.3, 0.2},
        {1, 0, 1, 0, 0.9},
        {0, 40, 1, 0, 0.3},
        {1, 0, 1, 0, 1, 0.5, 0.01},
        {0.7, 10, 0.95, 0.05, 1, 1, 0.08},
        {0, 20, 1, 0, 1, 0.3, 0.05},
        {1, 3, 1, 0, 1, 1, 0.6},
        {1, 40, 1, 0, 1, 0, 0, 0.9, 1},
        {0, 0, 0.8, 0, 1, 0, 0, 2, 3},
        {1, 40, 0, 0, 1, 0, 0, 1, 1},
        {1.5, 100, 0.9, 0.02, 0.8, 0.5, 0.03, 1, 0.5},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        const double *row = settings[i];
        struct sampling sampling = {.temperature = row[0],
                                    .top_k = row[1],
                                    .top_p = row[2],
                                    .min_p = row[3],
                                    .typical_p = row[4],
                                    .xtc_probability = row[5],
                                    .xtc_threshold = row[6],
                                    .dynatemp_range = row[7],
                                    .dynatemp_exponent = row[8]};
        expect_reference_distribution(&sampling, i + 1);
    }
}

static const char *const PIECES[] = {"a", "b", "c", "x:y", "<", ">"};

/* The definition itself, for the breakers ":" and "<>". */
static double slow_dry_penalty(const llama_token *window, int count, llama_token token,
                               const struct sampling *sampling)
{
    int longest = -1;
    for (int at = 1; at < count && token != 3; at++) {
        int length = 0;
        for (int end = count - 1; length < at && window[end] == window[at - 1 - length]; end--) {
            if (window[end] == 3 || (window[end] == 5 && window[end - 1] == 4))
                break;
            length++;
        }
        longest = window[at] == token ? MAX(longest, length) : longest;
    }
    double excess = longest - sampling->dry_allowed_length;
    return excess < 0 ? 0 : sampling->dry_multiplier * pow(sampling->dry_base, excess);
}

static void dry_penalizes_what_would_continue_a_passage(void **state)
{
    (void)state;
    uint32_t starts[COUNT_OF(PIECES) + 1] = {0};
    struct vocab vocab = {.piece_starts = starts};
    for (size_t i = 0; i < COUNT_OF(PIECES); i++) {
        buf_puts(&vocab.pieces, PIECES[i]);
        starts[i + 1] = (uint32_t)vocab.pieces.size_bytes;
    }
    struct engine_job job = {
        .has_breakers = true, .breakers = (const char *[]){":", "", "<>"}, .breaker_count = 3};
    struct dry_breakers breakers;
    assert_int_equal(dry_breakers_init(&breakers, &job, &vocab), 0);
    int penalized = 0;
    for (uint64_t seed = 0; seed < 2000; seed++) {
        llama_token history[60];
        for (uint64_t i = 0, period = 1 + seed % 7; i < COUNT_OF(history); i++) {
            uint64_t roll = sampler_key(seed, i);
            history[i] = i >= period && roll >> 32 & 7 ? history[i - period]
                                                       : (llama_token)(roll % (2 + seed % 5));
        }
        int count = (int)(seed % 61);
        struct sampling sampling = {.repeat_penalty = 1,
                                    .dry_multiplier = 0.5,
                                    .dry_base = 1.25,
                                    .dry_allowed_length = (double)(seed % 4),
                                    .dry_penalty_last_n = count == 60 ? -1 : count};
        float logits[VOCABULARY] = {0};
        sampler_penalize(logits, &sampling, &breakers, history, 60, &scratch);
        for (llama_token token = 0; token < (llama_token)COUNT_OF(PIECES); token++) {
            assert_true(logits[token] ==
                        -(float)slow_dry_penalty(history + 60 - count, count, token, &sampling));
            penalized += logits[token] < 0;
        }
    }
    assert_true(penalized > 1000);

    static const llama_token endless[5000];
    float logits[VOCABULARY] = {0};
    struct sampling sampling = {
        .repeat_penalty = 1, .dry_multiplier = 1, .dry_base = 100, .dry_penalty_last_n = -1};
    sampler_penalize(logits, &sampling, &breakers, endless, COUNT_OF(endless), &scratch);
    assert_true(logits[0] < -1e20F && isfinite(logits[0]));
    dry_breakers_free(&breakers);
    buf_free(&vocab.pieces);
}

static void penalizes_the_recent_tokens(void **state)
{
    (void)state;
    float logits[VOCABULARY] = {4, 4, -4, 4};
    struct sampling sampling = {
        .repeat_penalty = 2, .repeat_last_n = 3, .presence_penalty = 1, .frequency_penalty = 0.25};
    sampler_penalize(logits, &sampling, NULL, (llama_token[]){0, 1, 2, 1}, 4, &scratch);
    assert_memory_equal(logits, ((float[]){4, 0.5F, -9.25F, 4}), 4 * sizeof(float));
    sampling.repeat_last_n = -1;
    sampler_penalize(logits, &sampling, NULL, (llama_token[]){0, 3, 3, 3}, 4, &scratch);
    assert_memory_equal(logits, ((float[]){0.75F, 0.5F, -9.25F, 0.25F}), 4 * sizeof(float));
}

static void never_draws_what_is_not_a_number(void **state)
{
    (void)state;
    float logits[VOCABULARY];
    for (int i = 0; i < VOCABULARY; i++)
        logits[i] = i % 2 ? NAN : -INFINITY;
    struct sampling sampling = {.temperature = 1, .top_p = 0.9};
    assert_int_equal(sampler_draw(logits, &sampling, 1, &scratch), LLAMA_TOKEN_NULL);
    logits[200] = -1e30F;
    assert_int_equal(sampler_draw(logits, &sampling, 1, &scratch), 200);
    logits[100] = INFINITY;
    assert_int_equal(sampler_draw(logits, &sampling, 1, &scratch), 100);
}

static void sums_a_large_row_accurately(void **state)
{
    (void)state;
    static float logits[151939];
    for (int spread = 1; spread < 20; spread += 6) {
        make_logits(logits, COUNT_OF(logits), 1, spread);
        llama_token_data top[5];
        assert_int_equal(logits_top(logits, COUNT_OF(logits), 5, top), 5);
        logits_sort(top, 5);
        double wanted = 0;
        int above_fifth = 0;
        for (size_t i = 0; i < COUNT_OF(logits); i++) {
            wanted += exp((double)logits[i] - top[0].logit);
            above_fifth += logits[i] > top[4].logit;
        }
        assert_int_equal(above_fifth, 4);
        assert_true(fabs(logits_mass(logits, COUNT_OF(logits), top[0].logit) / wanted - 1) < 1e-5);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_as_libllama_does),
        cmocka_unit_test(cuts_at_n_sigma_as_libllama_does),
        cmocka_unit_test(typical_xtc_and_dynamic_temperature_are_libllamas),
        cmocka_unit_test(dry_penalizes_what_would_continue_a_passage),
        cmocka_unit_test(penalizes_the_recent_tokens),
        cmocka_unit_test(never_draws_what_is_not_a_number),
        cmocka_unit_test(sums_a_large_row_accurately),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
