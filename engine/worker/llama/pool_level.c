#include "engine/worker/llama/pool_level.h"

#include <signal.h>
#include <unistd.h>

#include "base/units.h"
#include "engine/process/log_clues.h"

/* The most that a runtime takes at once for itself is 142 MiB, for HIP's first stream. */
#define FULL_BELOW_BYTES (256 * MIB)

enum {
    READING_WAIT_S = 2
};

static const int crashes[] = {SIGABRT, SIGSEGV, SIGBUS};
static struct sigaction earlier_actions[COUNT_OF(crashes)];
static ggml_backend_dev_t watched;
static volatile sig_atomic_t crash;

struct engine_memory pool_level_read(ggml_backend_dev_t device)
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    if (ggml_backend_dev_type(device) != GGML_BACKEND_DEVICE_TYPE_CPU)
        ggml_backend_dev_memory(device, &free_bytes, &total_bytes);
    if (!total_bytes)
        return (struct engine_memory){-1, -1};
    /* Vulkan subtracts use from a budget, which wraps around once the budget is passed. */
    return (struct engine_memory){(int64_t)total_bytes, MAX((int64_t)free_bytes, 0)};
}

static void resume_crash(int unused)
{
    (void)unused;
    (void)raise(crash);
}

/* Asking the runtime is not safe here. If it crashes again or hangs, the process still ends. */
static void tell_level(int signal)
{
    static const char words[] = "\n" LOG_CLUE_POOL_FULL "\n";
    crash = signal;
    for (size_t i = 0; i < COUNT_OF(crashes); i++)
        sigaction(crashes[i], &earlier_actions[i], NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = resume_crash}, NULL);
    alarm(READING_WAIT_S);
    int64_t free_bytes = pool_level_read(watched).free_bytes;
    if (free_bytes >= 0 && free_bytes < FULL_BELOW_BYTES)
        (void)!write(STDERR_FILENO, words, sizeof words - 1);
    resume_crash(0);
}

void pool_level_tell_at_crash(ggml_backend_dev_t device)
{
    struct sigaction action = {.sa_handler = tell_level, .sa_flags = SA_NODEFER | SA_ONSTACK};
    bool first = !watched;
    watched = device;
    for (size_t i = 0; first && i < COUNT_OF(crashes); i++)
        sigaction(crashes[i], &action, &earlier_actions[i]);
}
