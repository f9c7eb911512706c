#include "admission/counters/process.h"
#include "admission/counters/process_tree.h"
#include "base/units.h"
#include "tests/support/fake_files.h"

#define APU "0000:c5:00.0"
#define OLD_KERNEL "drm-memory-vram:\t4 KiB\ndrm-memory-gtt: \t2048 KiB\n"
#define NEW_KERNEL                                                                                 \
    "drm-total-gtt:\t99 MiB\ndrm-resident-gtt:\t3 MiB\ndrm-resident-vram:\t0\n"                    \
    "drm-memory-vram:\t0 KiB\ndrm-memory-gtt: \t3072 KiB\n"

static void put_process(const char *folder, const char *stat, int pss_kib)
{
    fake_file(folder, "stat", "%s 1 1\n", stat);
    fake_file(folder, "status",
              "VmHWM:\t 900 kB\nRssAnon:\t 100 kB\nRssFile:\t 500 kB\nRssShmem:\t 20 kB\n");
    if (pss_kib)
        fake_file(folder, "smaps_rollup", "Pss: 999 kB\nPss_Anon: %d kB\nPss_Shmem: 1 kB\n",
                  pss_kib - 1);
}

static void put_client(const char *folder, int fd, const char *driver, const char *pci, int id,
                       const char *figures)
{
    char name[PATH_MAX];
    source_path(name, "fd/%d", fd);
    fake_link(folder, name, "/dev/dri/renderD128");
    source_path(name, "fdinfo/%d", fd);
    fake_file(folder, name, "pos:\t0\ndrm-driver:\t%s\ndrm-client-id:\t%d\ndrm-pdev:\t%s\n%s",
              driver, id, pci, figures);
}

static void status_leaves_out_file_pages(void **state)
{
    (void)state;
    struct buf scratch = {0};
    struct process_usage usage;
    put_process("proc/7", "7 (x) S 1", 0);
    assert_true(process_read_status(sandbox_path("proc/7"), &scratch, &usage));
    assert_int_equal(usage.host_bytes, 120 * KIB);
    assert_int_equal(usage.peak_host_bytes, 400 * KIB);
    fake_file("proc/7", "status", "State:\tZ (zombie)\n");
    assert_false(process_read_status(sandbox_path("proc/7"), &scratch, &usage));
    buf_free(&scratch);
}

static void each_drm_client_of_the_gpu_counts_once(void **state)
{
    (void)state;
    put_client("proc/7", 3, "amdgpu", APU, 11, OLD_KERNEL);
    put_client("proc/7", 4, "amdgpu", APU, 11, OLD_KERNEL);
    put_client("proc/7", 5, "amdgpu", APU, 12, NEW_KERNEL);
    put_client("proc/7", 6, "amdgpu", "0000:03:00.0", 13, NEW_KERNEL);
    put_client("proc/7", 7, "i915", APU, 14, NEW_KERNEL);
    put_client("proc/7", 8, "amdgpu", APU, 15, "drm-memory-gtt: many\n");
    fake_link("proc/7", "fd/9", "socket:[1]");
    struct buf scratch = {0};
    struct drm_tally tally = {.pci = APU};
    process_add_drm(sandbox_path("proc/7"), &scratch, &tally);
    assert_int_equal(tally.client_count, 2);
    assert_int_equal(tally.gtt_bytes, 5 * MIB);
    assert_int_equal(tally.vram_bytes, 4 * KIB);
    buf_free(&scratch);
}

static void a_tree_is_its_descendants_with_shared_memory_once(void **state)
{
    (void)state;
    put_process("proc/50", "50 (roomctl) S 1", 1000);
    put_process("proc/60", "60 (job) S 50", 30);
    put_process("proc/9", "9 (odd) S 1 (name) R 60", 40);
    put_process("proc/8", "8 (setuid) S 9", 0);
    put_process("proc/70", "70 (stranger) S 50 ) S 1", 2000);
    put_client("proc/60", 3, "amdgpu", APU, 11, NEW_KERNEL);
    put_client("proc/9", 3, "amdgpu", APU, 11, NEW_KERNEL);
    put_client("proc/70", 3, "amdgpu", APU, 12, NEW_KERNEL);
    fake_file("sys/class/kfd/kfd/proc/60", "vram_1", "%d\n", 1 << 20);

    struct tree_usage usage;
    assert_true(tree_measure(sandbox_path(""), 50, &usage));
    assert_int_equal(usage.process_count, 3);
    assert_int_equal(usage.held.host_bytes, (30 + 40 + 120) * KIB);
    assert_int_equal(usage.held.device_bytes, 3 * MIB);

    fake_file("sys/class/kfd/kfd/proc/9", "vram_2", "%d\n", 8 << 20);
    assert_true(tree_measure(sandbox_path(""), 50, &usage));
    assert_int_equal(usage.held.device_bytes, 9 * MIB);
    assert_false(tree_measure(sandbox_path("nowhere"), 50, &usage));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(status_leaves_out_file_pages),
        sandbox_test(each_drm_client_of_the_gpu_counts_once),
        sandbox_test(a_tree_is_its_descendants_with_shared_memory_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
