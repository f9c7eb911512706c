#include <unistd.h>

#include "admission/counters/kernel_file.h"
#include "base/units.h"
#include "tests/support/fake_files.h"

#define APU "0000:c5:00.0"
#define CARD "0000:03:00.0"
#define APU_FOLDER "sys/devices/" APU
#define NODES "sys/class/kfd/kfd/topology/nodes"
#define V1 "sys/fs/cgroup/memory"
#define V2 "sys/fs/cgroup"

static void put_bytes(const char *folder, const char *name, int64_t bytes)
{
    fake_file(folder, name, "%lld\n", (long long)bytes);
}

static void put_card(const char *card, const char *pci, int64_t gtt_bytes, int64_t vram_bytes)
{
    char folder[PATH_MAX];
    char link[PATH_MAX];
    source_path(folder, "sys/devices/%s", pci);
    source_path(link, "%s/device", card);
    put_bytes(folder, "mem_info_gtt_total", gtt_bytes);
    put_bytes(folder, "mem_info_gtt_used", 0);
    put_bytes(folder, "mem_info_vram_total", vram_bytes);
    put_bytes(folder, "mem_info_vram_used", 0);
    fake_link("sys/class/drm", link, sandbox_path(folder));
}

static void put_node(const char *node, int location, int gfx_target, int64_t bank_bytes)
{
    fake_file(NODES, "0/properties", "simd_count 0\nlocation_id %d\n", location);
    fake_file(node, "properties",
              "simd_count 80\nmax_location_id 1\ngfx_target_version %d\nlocation_id %d\ndomain 0\n",
              gfx_target, location);
    fake_file(node, "gpu_id", "%d\n", location + 1);
    fake_file(node, "mem_banks/0/properties", "size_in_bytes %lld\n", (long long)bank_bytes);
}

static struct counters *open_counters(const char *pci, const char *pool)
{
    struct fault fault;
    struct counters *counters = counters_open(sandbox_path(""), pci, false, pool, &fault);
    assert_non_null(counters);
    return counters;
}

static struct readings read_now(struct counters *counters)
{
    struct readings readings;
    counters_read(counters, &readings);
    return readings;
}

static struct readings read_once(const char *pci, const char *pool)
{
    struct counters *counters = open_counters(pci, pool);
    struct readings readings = read_now(counters);
    counters_close(counters);
    return readings;
}

static void an_empty_root_has_nothing(void **state)
{
    (void)state;
    struct readings now = read_once("", "auto");
    assert_int_equal(now.gtt.state, READING_ABSENT);
    assert_int_equal(now.vram.state, READING_ABSENT);
    assert_int_equal(now.cgroup.state, READING_ABSENT);
    assert_int_equal(now.host.state, READING_UNREADABLE);
    assert_int_equal(now.oom_kills, -1);
    assert_int_equal(now.kfd_bank_bytes, -1);
    assert_int_equal(now.runtime.free_bytes, -1);
}

static void meminfo_is_read_strictly(void **state)
{
    (void)state;
    struct counters *counters = open_counters("", "auto");
    const char *const bad[] = {"",      "kB",        "-1 kB",  "12",     "12 MB",
                               "1x kB", "1 kB more", "1.5 kB", "\n5 kB", "99999999999999999999 kB"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        fake_file("proc", "meminfo", "MemTotal: 8 kB\nMemAvailable: %s\n", bad[i]);
        assert_int_equal(read_now(counters).host.state, READING_UNREADABLE);
        fake_file("proc", "meminfo", "MemTotal: 8 kB\nMemAvailable: 1 kB\nCmaFree: %s\n", bad[i]);
        assert_int_equal(read_now(counters).host.state, READING_UNREADABLE);
    }
    fake_file(
        "proc", "meminfo",
        "NotMemAvailable: 7 kB\nMemAvailableSoon: 7 kB\nMemTotal: 8 kB\r\nMemAvailable: 0 kB");
    struct readings now = read_now(counters);
    assert_int_equal(now.host.state, READING_OK);
    assert_int_equal(now.host.total_bytes, 8 * KIB);
    assert_int_equal(now.host.available_bytes, 0);
    assert_int_equal(now.host.cma_free_bytes, 0);
    assert_int_equal(now.host.gpu_reclaim_bytes, -1);

    fake_file("proc", "meminfo",
              "MemTotal: 8 kB\nMemAvailable: 5 kB\nGPUReclaim: 3 kB\nCmaFree: 2 kB\n");
    now = read_now(counters);
    assert_int_equal(now.host.available_bytes, 5 * KIB);
    assert_int_equal(now.host.cma_free_bytes, 2 * KIB);
    assert_int_equal(now.host.gpu_reclaim_bytes, 3 * KIB);
    counters_close(counters);
}

static void a_gpu_counter_that_comes_back_is_used(void **state)
{
    (void)state;
    put_card("card1", APU, 120 * GIB, 512 * MIB);
    fake_unreadable(APU_FOLDER, "mem_info_gtt_total");
    struct counters *counters = open_counters("", "auto");
    assert_int_equal(read_now(counters).gtt.state, READING_UNREADABLE);
    assert_int_equal(read_now(counters).vram.state, READING_OK);
    put_bytes(APU_FOLDER, "mem_info_gtt_total", 120 * GIB);
    const char *const bad[] = {"", "max\n", "1\n2\n", "0x10\n", "9223372036854775807\n"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        fake_file(APU_FOLDER, "mem_info_gtt_used", "%s", bad[i]);
        assert_int_equal(read_now(counters).gtt.state, READING_UNREADABLE);
    }
    unlink(sandbox_path(APU_FOLDER "/mem_info_gtt_used"));
    assert_int_equal(read_now(counters).gtt.state, READING_UNREADABLE);
    assert_true(read_now(counters).hip_uses_gtt);

    put_bytes(APU_FOLDER, "mem_info_gtt_used", 20 * GIB);
    put_node(NODES "/1", 50432, 110501, 62 * GIB);
    struct readings now = read_now(counters);
    assert_int_equal(now.gtt.state, READING_OK);
    assert_int_equal(now.gtt.total_bytes, 120 * GIB);
    assert_int_equal(now.gtt.used_bytes, 20 * GIB);
    assert_int_equal(now.kfd_bank_bytes, 62 * GIB);
    counters_close(counters);
}

static void the_mode_follows_the_bank_then_the_kernel(void **state)
{
    (void)state;
    static const struct {
        int64_t gtt_gib, vram_gib, bank_gib; /* a bank of 0 is unreadable */
        const char *kernel, *pool;
        bool uses_gtt;
    } cases[] = {
        {120, 1, 120, "6.17.0", "auto", true},  {15, 96, 96, "6.17.0", "auto", false},
        {15, 96, 15, "6.12.1", "auto", true},   {15, 96, 96, "6.14.0-oem", "auto", false},
        {120, 1, 1, "6.8.0", "auto", false},    {32, 32, 32, "6.17.0", "auto", false},
        {32, 32, 32, "6.12.1", "auto", true},   {15, 96, 0, "7.1.8", "auto", false},
        {47, 32, 0, "7.1.8", "auto", true},     {15, 96, 0, "6.10.0", "auto", true},
        {120, 1, 0, "6.9.12", "auto", false},   {120, 1, 0, "", "auto", true},
        {120, 1, 120, "6.17.0", "vram", false}, {15, 96, 96, "6.17.0", "gtt", true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        put_card("card0", APU, cases[i].gtt_gib * GIB, cases[i].vram_gib * GIB);
        put_node(NODES "/1", 50432, 110501, cases[i].bank_gib * GIB);
        if (!cases[i].bank_gib)
            fake_unreadable(NODES "/1", "mem_banks/0/properties");
        fake_file("proc/sys/kernel", "osrelease", "%s\n", cases[i].kernel);
        if (read_once("", cases[i].pool).hip_uses_gtt != cases[i].uses_gtt)
            fail_msg("case %zu", i);
    }
}

static void two_gpus_are_told_apart_by_address(void **state)
{
    (void)state;
    put_card("card0", CARD, 200 * GIB, 16 * GIB);
    fake_file("sys/devices/" CARD, "mem_busy_percent", "0\n");
    put_card("card1", APU, 120 * GIB, 512 * MIB);
    put_card("card2", APU, 120 * GIB, 512 * MIB);
    put_card("card1-DP-1", "0000:77:00.0", GIB, GIB);

    struct fault fault;
    assert_null(counters_open(sandbox_path(""), "", false, "auto", &fault));
    assert_contains(fault.message, "one of " CARD ", " APU);
    assert_null(strstr(fault.message, "77"));
    struct counters *counters = counters_open(sandbox_path(""), "", true, "auto", &fault);
    assert_string_equal(counters_gpu(counters)->pci, "");
    counters_close(counters);

    fake_file(APU_FOLDER, "device", "0x1586\n");
    assert_int_equal(read_once("", "auto").gtt.total_bytes, 120 * GIB);
    put_node(NODES "/1", 50432, 110501, 120 * GIB);
    put_node(NODES "/2", 768, 110000, 16 * GIB);
    counters = open_counters("", "auto");
    assert_string_equal(counters_gpu(counters)->pci, APU);
    assert_int_equal(counters_gpu(counters)->gfx_target_version, 110501);
    assert_int_equal(counters_gpu(counters)->kfd_gpu_id, 50433);
    assert_true(read_now(counters).apu);
    counters_close(counters);

    struct readings card = read_once(CARD, "auto");
    assert_int_equal(card.kfd_bank_bytes, 16 * GIB);
    assert_false(card.apu || card.hip_uses_gtt);
    assert_int_equal(read_once("0000:01:00.0", "auto").vram.state, READING_ABSENT);
}

static void put_v2_level(const char *folder, int64_t limit_gib, int64_t usage_gib, const char *stat)
{
    put_bytes(folder, "memory.max", limit_gib * GIB);
    fake_file(folder, "memory.high", "max\n");
    put_bytes(folder, "memory.current", usage_gib * GIB);
    fake_file(folder, "memory.stat", "%s", stat);
}

static void join_v2(void)
{
    fake_file("proc/self", "cgroup", "0::/a:1/b\n");
    fake_file("proc/self", "mountinfo", "1 0 0:1 / / rw - ext4 /dev/x rw\nbroken\n%s",
              "2 1 0:2 / /" V2 " rw shared:4 master:1 - cgroup2 cgroup2 rw\n");
    fake_file(V2 "/a:1/b", "memory.max", "max\n");
}

static void the_tightest_v2_ancestor_binds(void **state)
{
    (void)state;
    join_v2();
    struct counters *counters = open_counters("", "auto");
    assert_int_equal(read_now(counters).cgroup.state, READING_UNLIMITED);

    put_v2_level(V2 "/a:1/b", 8, 1, "");
    put_v2_level(
        V2 "/a:1", 32, 30,
        "file 9000\ninactive_file 700\nactive_file 300\nfile_dirty 60\nfile_writeback 40\n");
    struct readings now = read_now(counters);
    assert_int_equal(now.cgroup.state, READING_OK);
    assert_int_equal(now.cgroup.limit_bytes, 32 * GIB);
    assert_int_equal(now.cgroup.usage_bytes, 30 * GIB);
    assert_int_equal(now.cgroup.clean_cache_bytes, 900);
    assert_int_equal(now.cgroup.lowest_limit_bytes, 8 * GIB);

    fake_unreadable(V2 "/a:1", "memory.current");
    assert_int_equal(read_now(counters).cgroup.state, READING_UNREADABLE);
    put_v2_level(V2 "/a:1", 32, 0, "active_file 5\nfile_dirty 9\n");
    put_bytes(V2 "/a:1/b", "memory.high", 0);
    now = read_now(counters);
    assert_int_equal(now.cgroup.state, READING_OK);
    assert_int_equal(now.cgroup.limit_bytes, 0);

    put_v2_level(V2 "/moved", 3, 0, "");
    fake_file("proc/self", "cgroup", "0::/moved\n");
    assert_int_equal(read_now(counters).cgroup.limit_bytes, 3 * GIB);
    fake_file("proc/self", "cgroup", "0::/../outside\n");
    assert_int_equal(read_now(counters).cgroup.state, READING_ABSENT);
    counters_close(counters);
}

static void v1_wins_on_a_hybrid_host_and_shows_hidden_limits(void **state)
{
    (void)state;
    fake_file("proc/self", "cgroup", "5:cpu:/x\n4:blkio,memory:/docker/my box\n0::/\n");
    fake_unreadable("proc/self", "mountinfo");
    fake_file(V1, "memory.limit_in_bytes", "9223372036854771712\n");
    put_bytes(V1, "memory.usage_in_bytes", 26 * GIB);
    struct counters *counters = open_counters("", "auto");
    assert_int_equal(read_now(counters).cgroup.state, READING_UNREADABLE);

    fake_file("proc/self", "mountinfo", "%s",
              "1 0 0:1 / /" V2 " rw - cgroup2 cgroup2 rw\n"
              "2 0 0:2 /docker/my /" V2 " rw - cgroup cgroup rw,blkio,memory\n"
              "3 0 0:3 /docker/my\\040box /" V1 " rw - cgroup cgroup rw,blkio,memory\n");
    assert_int_equal(read_now(counters).cgroup.state, READING_UNLIMITED);
    fake_file(V1, "memory.stat",
              "active_file 1\nhierarchical_memory_limit 34359738368\ntotal_active_file 500\n");
    struct readings now = read_now(counters);
    assert_int_equal(now.cgroup.limit_bytes, 32 * GIB);
    assert_int_equal(now.cgroup.usage_bytes, 26 * GIB);
    assert_int_equal(now.cgroup.clean_cache_bytes, 500);
    counters_close(counters);
}

static void only_a_kill_raises_the_kill_count(void **state)
{
    (void)state;
    join_v2();
    fake_file("proc", "vmstat", "oom_kill 40\n");
    struct counters *counters = open_counters("", "auto");
    int64_t before = read_now(counters).oom_kills;
    assert_true(before >= 0);
    fake_unreadable("proc", "vmstat");
    fake_file(V2 "/a:1/b", "memory.events", "oom 9\noom_kill_disable 0\noom_kill 7\n");
    assert_int_equal(read_now(counters).oom_kills, before);
    fake_file("proc", "vmstat", "oom_kill 40\n");
    assert_int_equal(read_now(counters).oom_kills, before);
    fake_file("proc", "vmstat", "oom_kill 41\n");
    assert_int_equal(read_now(counters).oom_kills, before + 1);
    fake_file(V2 "/a:1/b", "memory.events", "oom_kill 8\n");
    assert_int_equal(read_now(counters).oom_kills, before + 2);
    counters_close(counters);
}

static void kfd_bytes_land_in_the_pool_that_hip_uses(void **state)
{
    (void)state;
    put_card("card0", APU, 120 * GIB, 512 * MIB);
    put_node(NODES "/1", 50432, 110501, 120 * GIB);
    struct counters *counters = open_counters("", "auto");
    struct process_usage usage;
    assert_false(counters_read_process(counters, INT32_MAX, &usage));
    assert_true(counters_read_process(counters, getpid(), &usage));
    assert_false(usage.device_known);
    assert_in_range(usage.host_bytes, 1, usage.peak_host_bytes);

    char folder[PATH_MAX];
    source_path(folder, "sys/class/kfd/kfd/proc/%d", (int)getpid());
    put_bytes(folder, "vram_50433", 7 * GIB);
    put_bytes(folder, "vram_769", GIB);
    assert_true(counters_read_process(counters, getpid(), &usage) && usage.device_known);
    assert_int_equal(usage.gtt_bytes, 7 * GIB);
    assert_int_equal(usage.vram_bytes, 0);

    put_node(NODES "/1", 50432, 110501, 512 * MIB);
    assert_false(read_now(counters).hip_uses_gtt);
    assert_true(counters_read_process(counters, getpid(), &usage));
    assert_int_equal(usage.vram_bytes, 7 * GIB);

    fake_file("proc/self/ns", "pid", "a namespace other than the host's");
    assert_true(counters_read_process(counters, getpid(), &usage));
    assert_false(usage.device_known);
    counters_close(counters);
}

static void this_host_is_readable(void **state)
{
    (void)state;
    struct fault fault;
    struct counters *counters = counters_open("", "", true, "auto", &fault);
    struct readings now = read_now(counters);
    assert_int_equal(now.host.state, READING_OK);
    assert_in_range(now.host.available_bytes, 1, now.host.total_bytes);
    assert_int_not_equal(now.cgroup.state, READING_UNREADABLE);
    assert_true(now.oom_kills >= 0);
    counters_close(counters);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(an_empty_root_has_nothing),
        sandbox_test(meminfo_is_read_strictly),
        sandbox_test(a_gpu_counter_that_comes_back_is_used),
        sandbox_test(the_mode_follows_the_bank_then_the_kernel),
        sandbox_test(two_gpus_are_told_apart_by_address),
        sandbox_test(the_tightest_v2_ancestor_binds),
        sandbox_test(v1_wins_on_a_hybrid_host_and_shows_hidden_limits),
        sandbox_test(only_a_kill_raises_the_kill_count),
        sandbox_test(kfd_bytes_land_in_the_pool_that_hip_uses),
        cmocka_unit_test(this_host_is_readable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
