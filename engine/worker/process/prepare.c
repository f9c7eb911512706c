#include "engine/worker/process/prepare.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/process/oom_first.h"
#include "engine/protocol/control.h"

enum {
    STARVED_BYTES = 16 << 20,
    CRASH_STACK_BYTES = 64 << 10,
};

bool process_can_allocate(size_t size_bytes)
{
    void *room = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return room != MAP_FAILED && munmap(room, size_bytes) == 0;
}

/* At a limit, an unchecked malloc or a stack that cannot grow crashes without a word. */
static void explain_crash(int signal)
{
    static const char words[] = "\nout of memory at the process's resource limit\n";
    if (!process_can_allocate(STARVED_BYTES))
        (void)!write(STDERR_FILENO, words, sizeof words - 1);
    (void)raise(signal);
}

static bool is_limited(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

static void watch_for_starvation(void)
{
    static char stack[CRASH_STACK_BYTES];
    struct sigaction action = {.sa_handler = explain_crash, .sa_flags = SA_ONSTACK | SA_RESETHAND};
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGABRT, &action, NULL);
}

void process_prepare(void)
{
    /* A daemon that died before this call has closed the control socket, which also ends us. */
    oom_first_become();
    prctl(PR_SET_NAME, "roomd-engine");
    fcntl(CONTROL_FD, F_SETFD, FD_CLOEXEC);
    fcntl(CONTROL_SUBMIT_FD, F_SETFD, FD_CLOEXEC);

    /* Saved conversations are private, and a limit on their size must only fail the write. */
    umask(S_IRWXG | S_IRWXO);
    (void)signal(SIGXFSZ, SIG_IGN);

    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    if (is_limited(RLIMIT_AS) || is_limited(RLIMIT_DATA))
        watch_for_starvation();
}
