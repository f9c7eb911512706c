/* What `auto` chooses for the models that owners run, on the machines that they run them on. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "admission/catalog/shapes.h"
#include "base/units.h"

static const struct model_info hybrid_moe = {.file_bytes = 19 * GIB,
                                             .trained_context = 262144,
                                             .embedding_width = 2048,
                                             .recurrent_layers = 30,
                                             .experts = 256,
                                             .lasting_values = 10240,
                                             .state_values = 15728640};
static const struct model_info windowed_moe = {.file_bytes = 11 * GIB,
                                               .trained_context = 131072,
                                               .embedding_width = 2880,
                                               .window_tokens = 128,
                                               .experts = 32,
                                               .lasting_values = 12288,
                                               .window_values = 12288};
static const struct model_info dense = {.file_bytes = 4400 * MIB,
                                        .trained_context = 40960,
                                        .embedding_width = 4096,
                                        .lasting_values = 73728};

static const struct model_info wide_windows = {.file_bytes = 17 * GIB,
                                               .trained_context = 262144,
                                               .embedding_width = 5376,
                                               .window_tokens = 1024,
                                               .lasting_values = 40960,
                                               .window_values = 409600};
static const struct model_info large_dense = {.file_bytes = 13 * GIB,
                                              .trained_context = 262144,
                                              .embedding_width = 5120,
                                              .lasting_values = 81920};

static const struct model_settings defaults = {
    .kv_layout = "auto", .kv_type = "f16", .pooling = "auto"};
static const struct engine_device hip = {.backend = ENGINE_BACKEND_HIP, .integrated = true};
static const struct engine_device radv = {.backend = ENGINE_BACKEND_VULKAN, .integrated = true};
static const struct engine_device cuda = {.backend = ENGINE_BACKEND_CUDA};
static const struct engine_device cpu = {.backend = ENGINE_BACKEND_CPU};

static void assert_shape(struct engine_shape shape, int32_t context, int32_t parallel,
                         int32_t ubatch_size, bool kv_per_slot)
{
    assert_int_equal(shape.context, context);
    assert_int_equal(shape.parallel, parallel);
    assert_int_equal(shape.ubatch_size, ubatch_size);
    assert_int_equal(shape.kv_per_slot, kv_per_slot);
}

static struct engine_shape largest(const struct model_info *info,
                                   const struct engine_device *device, int64_t memory_gib)
{
    return shapes_choose(&defaults, info, device, memory_gib * GIB).items[0];
}

static void agents_get_a_long_context_and_the_backend_its_micro_batch(void **state)
{
    (void)state;
    assert_shape(largest(&hybrid_moe, &hip, 120), 262144, 8, 2048, false);
    assert_shape(largest(&hybrid_moe, &radv, 120), 262144, 8, 1024, false);
    const struct engine_device vulkan_card = {.backend = ENGINE_BACKEND_VULKAN};
    assert_shape(largest(&hybrid_moe, &vulkan_card, 120), 262144, 8, 2048, false);
    assert_shape(largest(&hybrid_moe, &cpu, 120), 262144, 8, 512, false);
    assert_shape(largest(&windowed_moe, &hip, 120), 131072, 8, 2048, false);
    assert_shape(largest(&windowed_moe, &cuda, 79), 131072, 8, 2048, false);
    struct engine_shape on_card = largest(&hybrid_moe, &cuda, 79);
    assert_true(on_card.context >= 131072 && on_card.parallel == 8 && on_card.ubatch_size == 2048);
}

static void a_tenth_is_stretched_only_as_far_as_agents_need(void **state)
{
    (void)state;
    assert_shape(largest(&wide_windows, &hip, 120), 131072, 8, 512, false);
    assert_shape(largest(&large_dense, &hip, 120), 131072, 32, 512, false);
    assert_int_equal(shapes_choose(&defaults, &large_dense, &hip, 120 * GIB).allowance.bytes,
                     120 * GIB / 7);
    assert_int_equal(shapes_choose(&defaults, &hybrid_moe, &hip, 120 * GIB).allowance.bytes,
                     12 * GIB);
    /* A seventh would not reach it either. */
    struct shapes shapes = shapes_choose(&defaults, &large_dense, &hip, 80 * GIB);
    assert_int_equal(shapes.allowance.bytes, 8 * GIB);
    assert_int_equal(shapes.items[0].context, 65536);
}

static void a_long_context_goes_before_further_slots(void **state)
{
    (void)state;
    assert_shape(largest(&wide_windows, &hip, 90), 131072, 4, 512, false);
}

static void a_dense_model_gets_many_slots_on_a_gpu(void **state)
{
    (void)state;
    assert_shape(largest(&dense, &cuda, 79), 40960, 32, 512, false);
    assert_shape(largest(&dense, &radv, 120), 40960, 32, 256, false);
    assert_shape(largest(&dense, &cpu, 120), 40960, 8, 512, false);
}

static void each_slot_gets_a_cache_where_that_is_cheap(void **state)
{
    (void)state;
    struct model_info frugal = windowed_moe;
    frugal.lasting_values = 3072;
    assert_shape(largest(&frugal, &hip, 120), 131072, 8, 2048, true);
}

static void a_recurrent_state_keeps_the_slots_in_one_pool(void **state)
{
    (void)state;
    struct model_info frugal = hybrid_moe;
    frugal.lasting_values = 3072;
    assert_shape(largest(&frugal, &hip, 120), 262144, 8, 2048, false);
}

static void what_is_set_is_kept_in_every_shape(void **state)
{
    (void)state;
    struct model_settings settings = defaults;
    settings.context = 50000;
    settings.parallel = 3;
    settings.batch_size = 1024;
    struct shapes shapes = shapes_choose(&settings, &hybrid_moe, &hip, 120 * GIB);
    assert_int_equal(shapes.count, 2);
    assert_shape(shapes.items[0], 50000, 3, 1024, false);
    assert_shape(shapes.items[1], 50000, 3, 512, false);
}

static void on_any_machine_the_last_shape_is_the_basic_one(void **state)
{
    (void)state;
    const struct model_info *infos[] = {&hybrid_moe, &windowed_moe, &dense, &wide_windows,
                                        &large_dense};
    for (int64_t memory_gib = 0; memory_gib <= 512; memory_gib++) {
        for (size_t i = 0; i < COUNT_OF(infos); i++) {
            struct shapes shapes = shapes_choose(&defaults, infos[i], &hip, memory_gib * GIB);
            assert_shape(shapes.items[shapes.count - 1], 32768, 4, 512, false);
            bool for_agents = shapes.items[0].context == MIN(131072, infos[i]->trained_context);
            assert_in_range(shapes.allowance.bytes, 0, memory_gib * GIB / (for_agents ? 7 : 10));
            int64_t more_cells = engine_shape_cells(shapes.items[0]) - 32768;
            assert_in_range(more_cells * infos[i]->lasting_values * 2, 0, shapes.allowance.bytes);
        }
    }
}

static void a_head_is_an_extra_that_costs_no_context(void **state)
{
    (void)state;
#ifndef HAVE_LLAMA_BATCH_EXT
    print_message("this libllama cannot draft with a head\n");
    skip();
#endif
    struct model_settings settings = defaults;
    settings.speculation = "auto";
    settings.max_draft = 63;
    const struct model_info info = {.file_bytes = 15 * GIB,
                                    .trained_context = 262144,
                                    .embedding_width = 5120,
                                    .layers = 64,
                                    .recurrent_layers = 48,
                                    .lasting_values = 32768,
                                    .state_values = 37748736,
                                    .has_head = true};
    struct shapes shapes = shapes_choose(&settings, &info, &hip, 120 * GIB);
    assert_shape(shapes.items[0], 131072, 8, 512, false);
    for (size_t i = 0; i < shapes.count; i++) {
        assert_int_equal(shapes.items[i].head, i + 1 < shapes.count);
        assert_int_equal(shapes.items[i].rollback_tokens,
                         shapes.items[i].head * ENGINE_ROLLBACK_TOKENS);
    }
    assert_shape(shapes.items[shapes.count - 2], 32768, 4, 512, false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_head_is_an_extra_that_costs_no_context),
        cmocka_unit_test(agents_get_a_long_context_and_the_backend_its_micro_batch),
        cmocka_unit_test(a_tenth_is_stretched_only_as_far_as_agents_need),
        cmocka_unit_test(a_long_context_goes_before_further_slots),
        cmocka_unit_test(a_dense_model_gets_many_slots_on_a_gpu),
        cmocka_unit_test(each_slot_gets_a_cache_where_that_is_cheap),
        cmocka_unit_test(a_recurrent_state_keeps_the_slots_in_one_pool),
        cmocka_unit_test(what_is_set_is_kept_in_every_shape),
        cmocka_unit_test(on_any_machine_the_last_shape_is_the_basic_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
