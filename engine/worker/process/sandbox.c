/* Landlock can only allow. But which files a GPU's runtime reads differs from host to host, so
 * reading is allowed for everything that lies beside the way to a private path. */
#include "engine/worker/process/sandbox.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/landlock.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/log.h"
#include "base/text.h"

/* These came after the headers of the oldest system that roomd builds on. */
#define ACCESS_REFER (1ULL << 13)
#define ACCESS_TRUNCATE (1ULL << 14)
#define ACCESS_TCP 3ULL /* bind and connect */
#define SCOPE_SIGNAL 2ULL
struct landlock_handled {
    uint64_t files, network, scopes;
};
enum {
    ABI_REFER = 2, /* without it no file can move to another folder, as a saved one does */
    ABI_TRUNCATE = 3,
    ABI_TCP = 4,
    ABI_SCOPES = 6,
};

#define ACCESS_READ LANDLOCK_ACCESS_FS_READ_FILE
#define ACCESS_WRITE (LANDLOCK_ACCESS_FS_WRITE_FILE | ACCESS_TRUNCATE)
#define ACCESS_REMOVE (LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_REMOVE_DIR)
#define ACCESS_CHANGE                                                                              \
    (ACCESS_WRITE | ACCESS_REMOVE | ACCESS_REFER | LANDLOCK_ACCESS_FS_MAKE_REG |                   \
     LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_SYM)

struct sandbox {
    int ruleset_fd;
    uint64_t handled;
    struct buf closed; /* real paths, each with its NUL */
    int error;         /* of the first rule that failed */
};

static const char *next_path(const char *path)
{
    return strchr(path, '\0') + 1;
}

static void allow_fd(struct sandbox *sandbox, int fd, uint64_t access)
{
    struct landlock_path_beneath_attr rule = {access & sandbox->handled, fd};
    if (syscall(SYS_landlock_add_rule, sandbox->ruleset_fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) &&
        errno != EBADFD && !sandbox->error) /* such as a mounted namespace, which has no rules */
        sandbox->error = errno;
}

/* What is missing, or out of this user's reach, needs no rule. */
static void allow(struct sandbox *sandbox, const char *path, int flags, uint64_t access)
{
    int fd = open(path, O_PATH | O_CLOEXEC | flags);
    if (fd < 0)
        return;
    allow_fd(sandbox, fd, access);
    close(fd);
}

/* Both what the path leads to and its own place, which a new file may take. */
static void close_path(struct sandbox *sandbox, const char *path)
{
    char copy[PATH_MAX], real[PATH_MAX];
    if (realpath(path, real))
        buf_add(&sandbox->closed, real, strlen(real) + 1);
    COPY_TEXT(copy, path);
    if (!realpath(dirname(copy), real))
        return;
    buf_printf(&sandbox->closed, "%s%s", strcmp(real, "/") ? real : "", strrchr(path, '/'));
    buf_putc(&sandbox->closed, '\0');
}

/* Whether `path` is, or leads to, one of the closed paths before `end`. "" is the root. */
static bool is_on_the_way(const struct sandbox *sandbox, const char *path, const char *end)
{
    for (const char *closed = sandbox->closed.data; closed < end; closed = next_path(closed))
        if (text_starts_with(closed, path) && strchr("/", closed[strlen(path)]))
            return true;
    return false;
}

static const char *closed_end(const struct sandbox *sandbox)
{
    return sandbox->closed.data + sandbox->closed.size_bytes;
}

static void allow_others_in(struct sandbox *sandbox, const char *folder)
{
    DIR *listing = opendir(*folder ? folder : "/");
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        char path[PATH_MAX];
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            snprintf(path, sizeof path, "%s/%s", folder, entry->d_name) < (int)sizeof path &&
            !is_on_the_way(sandbox, path, closed_end(sandbox)))
            allow(sandbox, path, O_NOFOLLOW, ACCESS_READ);
    }
    if (listing)
        closedir(listing);
}

static void allow_reading(struct sandbox *sandbox, const struct engine_files *files)
{
    char folder[PATH_MAX];
    for (const char *path = sandbox->closed.data; path < closed_end(sandbox);
         path = next_path(path)) {
        for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
            (void)snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
            if (!is_on_the_way(sandbox, folder, path))
                allow_others_in(sandbox, folder);
        }
    }
    /* A folder on the way may be one that this user can enter but not list. */
    for (size_t i = 0; i < files->count; i++) {
        if (!realpath(files->items[i].path, folder))
            continue;
        if (!is_on_the_way(sandbox, folder, closed_end(sandbox)))
            allow(sandbox, folder, 0, ACCESS_READ);
        *strrchr(folder, '/') = '\0';
        if (!is_on_the_way(sandbox, folder, closed_end(sandbox)))
            allow(sandbox, folder, O_DIRECTORY, ACCESS_READ);
    }
}

/* ROCm compiles kernels through temporary files, and crashes if it cannot read them back, as in a
 * folder that leads to a private path. */
static void choose_temporary_folder(const struct sandbox *sandbox)
{
    const char *folders[] = {getenv("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm"};
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        char real[PATH_MAX];
        if (folders[i] && realpath(folders[i], real) && access(real, W_OK) == 0 &&
            !is_on_the_way(sandbox, real, closed_end(sandbox))) {
            setenv("TMPDIR", real, 1);
            return;
        }
    }
}

/* Drivers keep compiled kernels in caches, and name their threads through /proc. */
static void allow_writing(struct sandbox *sandbox)
{
    static const char *const folders[][2] = {{NULL, "/dev"},      {NULL, "/tmp"},
                                             {"TMPDIR", ""},      {"XDG_CACHE_HOME", ""},
                                             {"HOME", "/.cache"}, {"HOME", "/.nv"}};
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        char path[PATH_MAX];
        const char *start = folders[i][0] ? getenv(folders[i][0]) : "";
        if (start && snprintf(path, sizeof path, "%s%s", start, folders[i][1]) < (int)sizeof path)
            allow(sandbox, path, O_DIRECTORY, ACCESS_CHANGE);
    }
    allow(sandbox, "/proc", O_DIRECTORY, ACCESS_WRITE);
}

/* Any engine removes the oldest files of all, to keep the quota. */
static void allow_conversations(struct sandbox *sandbox, int own_fd)
{
    allow_fd(sandbox, own_fd, ACCESS_READ | ACCESS_CHANGE);
    int parent_fd = openat(own_fd, "..", O_PATH | O_CLOEXEC);
    allow_fd(sandbox, parent_fd, ACCESS_REMOVE);
    close(parent_fd);
}

static int create_ruleset(struct sandbox *sandbox, long abi, bool needs_tcp)
{
    /* Listing folders stays free: the quota needs it, and a name tells nothing. */
    sandbox->handled = ((abi >= ABI_TRUNCATE ? ACCESS_TRUNCATE : ACCESS_REFER) * 2 - 1) &
                       ~LANDLOCK_ACCESS_FS_READ_DIR;
    struct landlock_handled handled = {sandbox->handled,
                                       abi >= ABI_TCP && !needs_tcp ? ACCESS_TCP : 0,
                                       abi >= ABI_SCOPES ? SCOPE_SIGNAL : 0};
    sandbox->ruleset_fd = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    return sandbox->ruleset_fd;
}

int sandbox_enter(const struct engine_options *options, int own_fd, struct fault *fault)
{
    const struct engine_sandbox *wanted = &options->sandbox;
    if (!wanted->paths_bytes)
        return 0;
    long abi = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    if (abi < ABI_REFER) {
        log_info(ENGINE_NOTICE "it has no sandbox, which needs Landlock and Linux 5.19 or later");
        return 0;
    }
    struct sandbox sandbox = {0};
    if (create_ruleset(&sandbox, abi, options->split.peer_count > 0) < 0)
        return fault_set(fault, FAULT_SYSTEM, "cannot make the engine's sandbox: %m");
    for (size_t at = 0; at < wanted->paths_bytes; at += strlen(wanted->paths + at) + 1)
        close_path(&sandbox, wanted->paths + at);
    if (sandbox.closed.failed)
        sandbox.error = ENOMEM;
    else if (sandbox.closed.size_bytes)
        allow_reading(&sandbox, &options->files);
    else
        allow(&sandbox, "/", O_DIRECTORY, ACCESS_READ);
    choose_temporary_folder(&sandbox);
    allow_writing(&sandbox);
    if (own_fd >= 0)
        allow_conversations(&sandbox, own_fd);
    if (!sandbox.error && (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
                           syscall(SYS_landlock_restrict_self, sandbox.ruleset_fd, 0)))
        sandbox.error = errno;
    close(sandbox.ruleset_fd);
    buf_free(&sandbox.closed);
    if (sandbox.error == ENOMEM)
        return fault_no_memory(fault);
    return sandbox.error ? fault_set(fault, FAULT_SYSTEM,
                                     "cannot enter the engine's sandbox, which `sandbox = off` "
                                     "leaves out: %s",
                                     strerror(sandbox.error))
                         : 1;
}
