/* What each message of libllama, ggml and the GPU runtimes is taken to mean. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "base/units.h"
#include "engine/process/log_clues.h"

static struct engine_failure explain(enum fault_kind told, const char *first, const char *second)
{
    struct log_clues clues = {0};
    struct engine_failure failure = {0};
    fault_set(&failure.fault, told, "it failed");
    log_clues_note(&clues, first, true);
    if (second)
        log_clues_note(&clues, second, true);
    log_clues_explain(&clues, &failure);
    return failure;
}

static void test_refusals_give_their_size_and_pool(void **state)
{
    (void)state;
    static const struct {
        const char *first, *second;
        int64_t bytes;
        bool on_device;
    } cases[] = {
        {"alloc_buffer: allocating 1536.50 MiB on device 0: cudaMalloc failed: out of memory", NULL,
         1536 * MIB + MIB / 2, true},
        {"ggml_vulkan: Device memory allocation of size 4096000 failed.", NULL, 4096000, true},
        {"what(): vk::Device::allocateMemory: ErrorOutOfDeviceMemory", NULL, 0, true},
        {"alloc_tensor_range: failed to allocate ROCm0 buffer of size 17179869184",
         "error loading model: unable to allocate ROCm0 buffer", 16 * GIB, true},
        {"error loading model: unable to allocate Vulkan0 buffer", NULL, 0, true},
        {"ggml_aligned_malloc: insufficient memory (attempted to allocate 256.00 MB)",
         "failed to allocate buffer for kv cache", 256 * MIB, false},
        {"failed to allocate ROCm_Host buffer of size 1024", NULL, 1024, false},
        {"failed to initialize the context: failed to allocate compute pp buffers", NULL, 0, false},
        {"process_ubatch: failed to allocate graph", NULL, 0, false},
        {"ROCm error: out of memory", "ggml-cuda.cu:97: ROCm error", 0, true},
        {"CUDA error: out of memory", NULL, 0, true},
        {"Queue 0x7f Aborting with error : HSA_STATUS_ERROR_OUT_OF_RESOURCES", NULL, 0, true},
        {"ggml_malloc: failed to allocate   2.00 MB", NULL, 2 * MIB, false},
        {"terminate called after throwing an instance of 'std::bad_alloc'", NULL, 0, false},
        {"libgomp: Thread creation failed: Resource temporarily unavailable", NULL, 0, false},
        {"libllama.so.0: failed to map segment from shared object", NULL, 0, false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct engine_failure failure = explain(FAULT_ENGINE, cases[i].first, cases[i].second);
        assert_non_null(strstr(failure.fault.message, cases[i].first));
        assert_int_equal(failure.fault.kind, FAULT_NO_ROOM);
        assert_int_equal(failure.refused_bytes, cases[i].bytes);
        assert_int_equal(failure.on_device, cases[i].on_device);
    }
}

static void test_other_deaths_are_not_refusals(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"failed to allocate 512.00 MiB of pinned memory: out of memory", NULL},
        {"ggml_vulkan: Failed to allocate pinned memory (ErrorOutOfDeviceMemory)", NULL},
        {"ROCm error: invalid device function", NULL},
        {"Aborting with error : HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION", NULL},
        {"Memory access fault by GPU node-1", "ROCm error: out of memory"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct engine_failure failure = explain(FAULT_ENGINE, cases[i][0], cases[i][1]);
        assert_int_equal(failure.fault.kind, FAULT_ENGINE);
        assert_non_null(strstr(failure.fault.message, cases[i][0]));
    }
}

static void test_a_bad_file_stays_one_whatever_it_asked_for(void **state)
{
    (void)state;
    struct engine_failure failure = explain(FAULT_BAD_FILE, "failed to allocate 99999 MB", NULL);
    assert_int_equal(failure.fault.kind, FAULT_BAD_FILE);
    assert_int_equal(failure.refused_bytes, 0);
}

static void test_a_lost_context_names_the_job_timeout(void **state)
{
    (void)state;
    struct engine_failure failure =
        explain(FAULT_ENGINE, "radv/amdgpu: The CS has been cancelled because the context is lost.",
                "vk::Queue::submit: ErrorDeviceLost");
    assert_int_equal(failure.fault.kind, FAULT_ENGINE);
    assert_non_null(strstr(failure.fault.message, "amdgpu.lockup_timeout=10000,60000,10000,10000"));
    failure = explain(FAULT_ENGINE, "ROCm error: invalid device function", NULL);
    assert_null(strstr(failure.fault.message, "lockup_timeout"));
}

static void test_the_driver_s_refusal_overrules_any_blame(void **state)
{
    (void)state;
    static const enum fault_kind kinds[] = {FAULT_BAD_FILE, FAULT_INVALID, FAULT_ENGINE};
    static const char *const cases[][2] = {
        {LOG_CLUE_DRIVER_REFUSED, "ROCm error: no kernel image is available"},
        {"radv/amdgpu: Not enough memory for command submission.", "submit: ErrorDeviceLost"},
        {"radv/amdgpu: Failed to allocate a buffer:", NULL},
        {"Assertion `scratch.main_queue_base' failed.", NULL},
        {"Reserve scratch memory failed", NULL},
    };
    for (size_t i = 0; i < COUNT_OF(cases) * COUNT_OF(kinds); i++) {
        const char *const *lines = cases[i / COUNT_OF(kinds)];
        struct engine_failure failure = explain(kinds[i % COUNT_OF(kinds)], lines[0], lines[1]);
        assert_int_equal(failure.fault.kind, FAULT_NO_ROOM);
        assert_true(failure.on_device);
    }
}

static void test_a_full_pool_explains_only_a_crash_without_a_cause(void **state)
{
    (void)state;
    const char *full = LOG_CLUE_POOL_FULL;
    assert_int_equal(explain(FAULT_ENGINE, full, NULL).fault.kind, FAULT_NO_ROOM);
    assert_int_equal(explain(FAULT_BAD_FILE, full, NULL).fault.kind, FAULT_BAD_FILE);
    assert_int_equal(explain(FAULT_ENGINE, "Memory access fault by GPU", full).fault.kind,
                     FAULT_ENGINE);
    assert_int_equal(explain(FAULT_ENGINE, "the context is lost", full).fault.kind, FAULT_ENGINE);
}

static void test_a_lost_device_is_never_a_bad_file(void **state)
{
    (void)state;
    struct engine_failure failure = explain(FAULT_BAD_FILE, "submit: ErrorDeviceLost", NULL);
    assert_int_equal(failure.fault.kind, FAULT_ENGINE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_refusals_give_their_size_and_pool),
        cmocka_unit_test(test_other_deaths_are_not_refusals),
        cmocka_unit_test(test_a_bad_file_stays_one_whatever_it_asked_for),
        cmocka_unit_test(test_the_driver_s_refusal_overrules_any_blame),
        cmocka_unit_test(test_a_full_pool_explains_only_a_crash_without_a_cause),
        cmocka_unit_test(test_a_lost_device_is_never_a_bad_file),
        cmocka_unit_test(test_a_lost_context_names_the_job_timeout),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
