#include "ctl/pull/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "admission/catalog/ollama_manifest.h"
#include "admission/catalog/scan.h"
#include "config/config.h"
#include "ctl/cli/command.h"

/* A unit's settings, and the working directory that its default `models` is in. */
struct service {
    char file[PATH_MAX];
    const char *home;
};

static struct service user_service(void)
{
    struct service service = {.home = getenv("HOME")};
    const char *settings = getenv("XDG_CONFIG_HOME");
    if (service.home && settings && settings[0] == '/')
        (void)snprintf(service.file, sizeof service.file, "%s/roomd/roomd.conf", settings);
    else if (service.home)
        (void)snprintf(service.file, sizeof service.file, "%s/.config/roomd/roomd.conf",
                       service.home);
    return service;
}

static int first_folder(const char *file, struct buf *out, struct fault *fault)
{
    char *argv[] = {"roomctl", file ? "--config" : NULL, (char *)file, NULL};
    enum config_action action;
    struct config *config = config_load(file ? 3 : 1, argv, &action, fault);
    char **folder = config ? config->models.items : NULL;
    while (folder && *folder && ollama_is_store(*folder))
        folder++;
    if (folder && *folder)
        buf_puts(out, *folder);
    else if (config)
        fault_set(fault, FAULT_INVALID, "%s names no models folder%s: give --dir", file,
                  config->models.count ? " but Ollama's" : "");
    config_unref(config);
    return out->failed ? fault_no_memory(fault) : out->size_bytes ? 0 : -1;
}

int folder_of_settings(const char *file, struct buf *out, struct fault *fault)
{
    const struct service services[] = {user_service(), {"/etc/roomd/roomd.conf", "/var/lib/roomd"}};
    const char *home = NULL;
    for (size_t i = 0; i < COUNT_OF(services) && !home; i++) {
        struct file_id id = file_id_of(services[i].file);
        if (file ? file_id_same(id, file_id_of(file)) : id.inode != 0) {
            file = services[i].file;
            home = services[i].home;
        }
    }
    /* In its settings, ~ is the service's home. */
    if (home == services[1].home)
        setenv("HOME", home, true);
    if (first_folder(file, out, fault) < 0) {
        fault->kind = FAULT_INVALID;
        return -1;
    }
    struct buf unset = {0};
    int result = home ? first_folder(NULL, &unset, fault) : 0;
    if (strcmp(buf_text(out), buf_text(&unset)) == 0) {
        buf_truncate(out, 0);
        buf_printf(out, "%s/%s", home, basename(buf_text(&unset)));
    }
    buf_free(&unset);
    return out->failed ? fault_no_memory(fault) : result;
}

/* Closes `fd`. Returns the last folder's descriptor, or a negative errno, which it also passes on.
 * The folders are readable by all, since the daemon may run as another user. */
static int descend(int fd, const char *path, int flags)
{
    char names[PATH_MAX];
    COPY_TEXT(names, path);
    for (char *rest = names; rest && fd >= 0;) {
        const char *name = strsep(&rest, "/");
        if (!name[0])
            continue;
        int error = mkdirat(fd, name, 0755) < 0 && errno != EEXIST ? errno : 0;
        int inner = openat(fd, name, O_PATH | O_DIRECTORY | O_CLOEXEC | flags);
        if (inner < 0)
            inner = error ? -error : -errno;
        close(fd);
        fd = inner;
    }
    return fd;
}

static int open_folder(const char *root, const char *below)
{
    if (strlen(root) + strlen(below) + NAME_MAX >= PATH_MAX)
        return -ENAMETOOLONG;
    int start = open(root[0] == '/' ? "/" : ".", O_PATH | O_CLOEXEC);
    int place = descend(descend(start < 0 ? -errno : start, root, 0), below, O_NOFOLLOW);
    if (place < 0)
        return place;
    int fd = faccessat(place, ".", W_OK, 0) < 0 ? -1 : openat(place, ".", O_RDONLY | O_CLOEXEC);
    fd = fd < 0 ? -errno : fd;
    close(place);
    return fd;
}

int folder_lock(const char *root, const char *below, struct fault *fault)
{
    int fd = open_folder(root, below);
    if (fd < 0) {
        const char *hint = fd == -EACCES    ? "; use sudo, or give --dir"
                           : fd == -ENOTDIR ? "; a file or a symlink is in the way"
                                            : "";
        return fault_set(fault, FAULT_SYSTEM, "cannot write to %s/%s: %s%s", root, below,
                         strerror(-fd), hint);
    }
    if (flock(fd, LOCK_EX | LOCK_NB) == 0)
        return fd;
    if (errno == EWOULDBLOCK)
        ctl_say("waiting for another pull into %s/%s", root, below);
    if (flock(fd, LOCK_EX) == 0)
        return fd;
    fault_set(fault, FAULT_SYSTEM, "cannot lock %s/%s: %s", root, below, strerror(errno));
    close(fd);
    return -1;
}
