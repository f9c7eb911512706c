#include "ctl/run/command_process.h"

#include <errno.h>
#include <spawn.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "admission/counters/kernel_file.h"
#include "base/clock.h"
#include "base/units.h"
#include "ctl/cli/command.h"

enum {
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNAL_BASE = 128,
    SAMPLE_MIN_MS = 100,
    SAMPLE_MAX_MS = 5000,
    SAMPLE_COST_FACTOR = 50, /* measuring takes about 2% of one core */
};

static int64_t own_peak_bytes(void)
{
    struct buf status = {0};
    (void)source_load(&status, "/proc/self", "status");
    int64_t peak_bytes = source_number(buf_text(&status), "VmHWM", SOURCE_KB);
    buf_free(&status);
    return peak_bytes;
}

bool command_process_start(struct command_process *job, char *const *argv)
{
    static const int awaited[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                  SIGUSR1, SIGUSR2, SIGCHLD, SIGPIPE};
    *job = (struct command_process){.next_sample_ms = clock_now_ms() + SAMPLE_MIN_MS};
    sigemptyset(&job->awaited);
    for (size_t i = 0; i < COUNT_OF(awaited); i++)
        sigaddset(&job->awaited, awaited[i]);
    sigset_t inherited;
    sigprocmask(SIG_BLOCK, &job->awaited, &inherited);
    /* Were it ignored, as a parent may leave it, the exit code would be lost. */
    signal(SIGCHLD, SIG_DFL);
    /* Orphans become our children, and so stay in the measured tree. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    (void)tree_measure("", getpid(), &job->now);
    job->own_children = job->now.process_count;

    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &inherited);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    int error = posix_spawnp(&job->pid, argv[0], NULL, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    job->own_peak_bytes = own_peak_bytes();
    if (!error)
        return true;
    ctl_say("cannot run '%s': %s", argv[0], strerror(error));
    job->exit_code = error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    return false;
}

static void reap(struct command_process *job)
{
    int status = 0;
    struct rusage usage;
    for (pid_t pid; (pid = wait4(-1, &status, WNOHANG, &usage)) > 0;) {
        /* The kernel's high-water mark catches a spike between two measurements. */
        int64_t mark_bytes = usage.ru_maxrss * KIB;
        if (mark_bytes > job->own_peak_bytes + MIB) /* the kernel's counts are approximate */
            job->peak.host_bytes = MAX(job->peak.host_bytes, mark_bytes - job->largest_file_bytes);
        if (pid != job->pid)
            continue;
        job->ended = true;
        job->exit_code =
            WIFSIGNALED(status) ? EXIT_SIGNAL_BASE + WTERMSIG(status) : WEXITSTATUS(status);
    }
}

static void forward(const struct command_process *job, const siginfo_t *info)
{
    /* The terminal has sent these to the whole group, and a second Ctrl-C often means "abort". */
    bool typed =
        info->si_code == SI_KERNEL && (info->si_signo == SIGINT || info->si_signo == SIGQUIT);
    if (info->si_signo != SIGPIPE && !(typed && getpgid(job->pid) == getpgrp()))
        kill(job->pid, info->si_signo);
}

static void sample(struct command_process *job)
{
    int64_t start_ms = clock_now_ms();
    if (tree_measure("", getpid(), &job->now)) {
        job->peak.device_bytes = MAX(job->peak.device_bytes, job->now.held.device_bytes);
        job->peak.host_bytes = MAX(job->peak.host_bytes, job->now.held.host_bytes);
        job->largest_file_bytes = MAX(job->largest_file_bytes, job->now.largest_file_bytes);
    }
    int64_t end_ms = clock_now_ms();
    int64_t pause_ms = (end_ms - start_ms) * SAMPLE_COST_FACTOR;
    job->next_sample_ms = end_ms + MIN(MAX(pause_ms, SAMPLE_MIN_MS), SAMPLE_MAX_MS);
}

bool command_process_watch(struct command_process *job)
{
    for (int left_ms; !job->ended && (left_ms = clock_timeout_ms(job->next_sample_ms)) > 0;) {
        struct timespec timeout = {left_ms / 1000, left_ms % 1000 * 1000000L};
        siginfo_t info;
        int number = sigtimedwait(&job->awaited, &info, &timeout);
        if (number == SIGCHLD)
            reap(job);
        else if (number > 0)
            forward(job, &info);
    }
    sample(job);
    return !job->ended;
}

size_t command_process_count(const struct command_process *job)
{
    return job->now.process_count - MIN(job->now.process_count, job->own_children);
}
