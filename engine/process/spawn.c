#include "engine/process/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "engine/protocol/control.h"

static char program_path[PATH_MAX];

int spawn_locate_beside(const char *executable, struct fault *fault)
{
    static const char *const places[] = {"", "/../libexec/roomd"};
    char path[PATH_MAX];
    if (!realpath(executable, path))
        return fault_set(fault, FAULT_SYSTEM, "cannot resolve %s: %m", executable);
    const char *folder = dirname(path);
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        int size_bytes =
            snprintf(program_path, sizeof program_path, "%s%s/roomd-engine", folder, places[i]);
        if (size_bytes < (int)sizeof program_path && access(program_path, X_OK) == 0)
            return 0;
    }
    return fault_set(fault, FAULT_NOT_FOUND, "roomd-engine is in neither %s nor %s%s", folder,
                     folder, places[1]);
}

int engine_locate(const char *program, struct fault *fault)
{
    if (!program)
        return spawn_locate_beside("/proc/self/exe", fault);
    if (access(program, X_OK) < 0)
        return fault_set(fault, FAULT_NOT_FOUND, "cannot run the engine %s: %m", program);
    COPY_TEXT(program_path, program);
    return 0;
}

/* Managed memory escapes the GTT counters and has garbled output on gfx1151. The rest is what
 * systemd says to the daemon alone, and its key. */
static bool is_withheld(const char *entry)
{
    static const char *const starts[] = {"GGML_CUDA_ENABLE_UNIFIED_MEMORY=",
                                         "GGML_NO_BACKTRACE=",
                                         "NOTIFY_SOCKET=",
                                         "LISTEN_",
                                         "WATCHDOG_",
                                         "ROOMD_API_KEY="};
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        if (!strncmp(entry, starts[i], strlen(starts[i])))
            return true;
    }
    return false;
}

static bool is_replaced(const char *entry, const char *const *later)
{
    size_t name_bytes = strcspn(entry, "=") + 1;
    for (; *later; later++) {
        if (!strncmp(entry, *later, name_bytes))
            return true;
    }
    return false;
}

static size_t count_entries(const char *const *entries)
{
    size_t count = 0;
    while (entries[count])
        count++;
    return count;
}

/* The caller frees the array, which borrows its strings. */
static const char **make_environment(const char *const *additions)
{
    const char *const *inherited = (const char *const *)environ;
    const char **entries =
        calloc(count_entries(inherited) + count_entries(additions) + 2, sizeof *entries);
    if (!entries)
        return NULL;
    size_t count = 0;
    /* Otherwise ggml forks a debugger when it aborts. */
    entries[count++] = "GGML_NO_BACKTRACE=1";
    for (; *inherited; inherited++) {
        if (!is_withheld(*inherited) && !is_replaced(*inherited, additions))
            entries[count++] = *inherited;
    }
    for (; *additions; additions++) {
        if (!is_withheld(*additions) && !is_replaced(*additions, additions + 1))
            entries[count++] = *additions;
    }
    return entries;
}

/* A source may hold a number that another must get, so each first moves above them all. */
static int arrange_fds(posix_spawn_file_actions_t *actions, struct spawn_fds fds)
{
    const int sources[] = {fds.output, fds.output, fds.control, fds.submit};
    const int targets[] = {STDOUT_FILENO, STDERR_FILENO, CONTROL_FD, CONTROL_SUBMIT_FD};
    int count = fds.submit < 0 ? 3 : 4;
    int spares[COUNT_OF(sources)];
    int spare = CONTROL_SUBMIT_FD;
    int error = 0;
    for (int i = 0; i < count && !error; i++) {
        do
            spares[i] = ++spare;
        while (spare == fds.output || spare == fds.control || spare == fds.submit);
        error = posix_spawn_file_actions_adddup2(actions, sources[i], spare);
    }
    for (int i = 0; i < count && !error; i++)
        error = posix_spawn_file_actions_adddup2(actions, spares[i], targets[i]);
    if (!error)
        error = posix_spawn_file_actions_addclosefrom_np(actions, targets[count - 1] + 1);
    if (!error)
        error = posix_spawn_file_actions_addopen(actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    return error;
}

static void reset_inheritance(posix_spawnattr_t *attributes)
{
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(attributes, &signals);
    posix_spawnattr_setflags(attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                             POSIX_SPAWN_SETPGROUP);
}

int spawn_open_fds(struct spawn_fds *fds, int *out_control_fd, int *out_output_fd)
{
    int control[2] = {-1, -1};
    int output[2] = {-1, -1};
    int error = 0;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, control) < 0 ||
        pipe2(output, O_CLOEXEC) < 0 || fcntl(output[0], F_SETFL, O_NONBLOCK) < 0)
        error = errno;
    for (int end = 0; error && end < 2; end++) {
        fd_close(&control[end]);
        fd_close(&output[end]);
    }
    *out_control_fd = control[0];
    *out_output_fd = output[0];
    fds->control = control[1];
    fds->output = output[1];
    return error;
}

int spawn_program(const char *path, char *const *words, struct spawn_fds fds,
                  const char *const *additions, pid_t *out_pid)
{
    static const char *const none[] = {NULL};
    const char **environment = make_environment(additions ? additions : none);
    if (!environment)
        return ENOMEM;

    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_init(&attributes);
    posix_spawn_file_actions_init(&actions);
    reset_inheritance(&attributes);
    int error = arrange_fds(&actions, fds);
    if (!error)
        error =
            posix_spawn(out_pid, path, &actions, &attributes, words, (char *const *)environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    free((void *)environment);
    return error;
}

int spawn_engine(const char *flag, struct spawn_fds fds, const char *const *additions,
                 pid_t *out_pid)
{
    char *command[] = {program_path, (char *)flag, NULL};
    return spawn_program(program_path, command, fds, additions, out_pid);
}

int spawn_explain(int error, const char *program, struct fault *fault)
{
    errno = error;
    return fault_set(fault, error == ENOMEM || error == EAGAIN ? FAULT_NO_ROOM : FAULT_ENGINE,
                     "cannot start %s: %m", program);
}
