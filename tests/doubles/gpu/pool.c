#include "tests/doubles/gpu/pool.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/doubles/gpu/tree.h"

#define PROCESSES "sys/class/kfd/kfd/proc"
#define USED_BY_OTHERS GPU_FOLDER "/mem_info_gtt_used"

struct name {
    char text[96];
};

static struct name process_file(int pid, const char *file)
{
    struct name name;
    snprintf(name.text, sizeof name.text, PROCESSES "/%d/%s", pid, file);
    return name;
}

static struct name count_file(int pid)
{
    char file[32];
    snprintf(file, sizeof file, "vram_%" PRId64, tree_number(GPU_NODE "/gpu_id", ""));
    return process_file(pid, file);
}

static bool is_alive(int pid)
{
    int fd = tree_open(process_file(pid, "").text, O_RDONLY);
    bool locked = fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) < 0;
    tree_close(fd);
    return locked;
}

struct pool_share pool_share_of(int pid)
{
    if (!is_alive(pid))
        return (struct pool_share){0};
    int64_t held_bytes = tree_number(count_file(pid).text, "");
    int64_t peak_bytes = tree_number(process_file(pid, "peak").text, "");
    /* The process writes its peak second. */
    return (struct pool_share){held_bytes, MAX(peak_bytes, held_bytes)};
}

static void remove_file(struct name name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", tree_root(), name.text);
    (void)remove(path);
}

/* Only a holder of the pool's lock may tidy: a process makes its folder before it locks it. */
static int64_t sum_processes(bool tidy)
{
    DIR *processes = fdopendir(tree_open(PROCESSES, O_RDONLY));
    if (!processes)
        return 0;
    int64_t sum_bytes = 0;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        int pid = (int)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && is_alive(pid)) {
            sum_bytes += tree_number(count_file(pid).text, "");
        } else if (pid > 0 && tidy) {
            remove_file(count_file(pid));
            remove_file(process_file(pid, "peak"));
            remove_file(process_file(pid, ""));
        }
    }
    closedir(processes);
    return sum_bytes;
}

int64_t pool_held_bytes(void)
{
    return sum_processes(false);
}

int64_t pool_total_bytes(void)
{
    return tree_number(GPU_NODE "/mem_banks/0/properties", "size_in_bytes");
}

int64_t pool_free_bytes(void)
{
    int64_t free_bytes = pool_total_bytes() - tree_number(USED_BY_OTHERS, "") - pool_held_bytes();
    return MAX(free_bytes, 0);
}

/* Closing the result unlocks it. It also keeps this process's threads apart. */
static int lock_pool(void)
{
    int fd = tree_open("double", O_RDONLY);
    while (fd >= 0 && flock(fd, LOCK_EX) < 0)
        continue;
    return fd;
}

static void charge(int64_t change_bytes)
{
    static struct pool_share own;
    static bool listed;
    int pid = getpid();
    if (!listed) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%s/%s", tree_root(), process_file(pid, "").text);
        mkdir(folder, 0777);
        /* Never closed: the kernel lets go of it when the process ends, however it does. */
        listed = flock(tree_open(folder, O_RDONLY), LOCK_EX) == 0;
    }
    own.held_bytes += change_bytes;
    tree_write_number(count_file(pid).text, own.held_bytes);
    if (own.held_bytes > own.peak_bytes) {
        own.peak_bytes = own.held_bytes;
        tree_write_number(process_file(pid, "peak").text, own.peak_bytes);
    }
}

static bool grants(int64_t size_bytes)
{
    int64_t number = tree_number("double/allocations", "") + 1;
    tree_write_number("double/allocations", number);
    int64_t held_bytes = sum_processes(true);
    if (number == tree_number("double/fill_at", ""))
        tree_write_number(USED_BY_OTHERS, pool_total_bytes() - held_bytes);
    int64_t refuse_from = tree_number("double/refuse_from", "");
    int64_t refuse_above_bytes = tree_number("double/refuse_above", "");
    if ((refuse_from && number >= refuse_from) ||
        (refuse_above_bytes && held_bytes + size_bytes > refuse_above_bytes))
        return false;
    /* A request for no bytes needs room too, as a command submission does. */
    return MAX(size_bytes, 1) <= pool_total_bytes() - tree_number(USED_BY_OTHERS, "") - held_bytes;
}

bool pool_take(int64_t size_bytes)
{
    int lock = lock_pool();
    bool granted = grants(size_bytes);
    if (granted && size_bytes)
        charge(size_bytes);
    tree_close(lock);
    return granted;
}

void pool_give_back(int64_t size_bytes)
{
    int lock = lock_pool();
    charge(-size_bytes);
    tree_close(lock);
}
