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

/* Each token's probability under libllama's own samplers, in llama-server's order. */
static void reference(const float *logits, const struct sampling *sampling, double *out)
{
    llama_token_data data[VOCABULARY];
    for (llama_token i = 0; i < VOCABULARY; i++)
        data[i] = (llama_token_data){i, logits[i], 0};
    llama_token_data_array array = {data, VOCABULARY, -1, false};
    struct llama_sampler *chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
    if (sampling->top_n_sigma > 0)
        llama_sampler_chain_add(chain,
                                llama_sampler_init_top_n_sigma((float)sampling->top_n_sigma));
    llama_sampler_chain_add(chain, llama_sampler_init_top_k((int32_t)sampling->top_k));
    llama_sampler_chain_add(chain, llama_sampler_init_top_p((float)sampling->top_p, 0));
    llama_sampler_chain_add(chain, llama_sampler_init_min_p((float)sampling->min_p, 0));
    llama_sampler_chain_add(chain, llama_sampler_init_temp((float)sampling->temperature));
    llama_sampler_chain_add(chain, llama_sampler_init_dist(1));
    llama_sampler_apply(chain, &array);
    llama_sampler_free(chain);
    for (size_t i = 0; i < array.size; i++)
        out[array.data[i].id] = array.data[i].p;
}

static void expect_reference_distribution(const struct sampling *sampling, uint64_t seed)
{
    float logits[VOCABULARY];
    make_logits(logits, VOCABULARY, seed, 1);
    logits[seed % VOCABULARY] = -INFINITY;
    double wanted[VOCABULARY] = {0};
    reference(logits, sampling, wanted);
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
        struct sampling sampling = {
            .temperature = row[0], .top_k = row[1], .top_p = row[2], .min_p = row[3]};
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
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        expect_reference_distribution(&settings[i], i + 1);
}

static void penalizes_the_recent_tokens(void **state)
{
    (void)state;
    float logits[VOCABULARY] = {4, 4, -4, 4};
    struct sampling sampling = {
        .repeat_penalty = 2, .repeat_last_n = 3, .presence_penalty = 1, .frequency_penalty = 0.25};
    sampler_penalize(logits, &sampling, (llama_token[]){0, 1, 2, 1}, 4, &scratch);
    assert_memory_equal(logits, ((float[]){4, 0.5F, -9.25F, 4}), 4 * sizeof(float));
    sampling.repeat_last_n = -1;
    sampler_penalize(logits, &sampling, (llama_token[]){0, 3, 3, 3}, 4, &scratch);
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
        cmocka_unit_test(penalizes_the_recent_tokens),
        cmocka_unit_test(never_draws_what_is_not_a_number),
        cmocka_unit_test(sums_a_large_row_accurately),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
