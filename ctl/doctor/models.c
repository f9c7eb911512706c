/* Whether the account that runs roomd can read the models. */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "admission/catalog/scan.h"
#include "base/text.h"
#include "ctl/doctor/checkup.h"

static void add_shell_word(struct buf *out, const char *text)
{
    buf_puts(out, " '");
    for (; *text; text++) {
        if (*text == '\'')
            buf_puts(out, "'\\'");
        buf_putc(out, *text);
    }
    buf_putc(out, '\'');
}

/* Lets the account through the folders above `path` that are closed to it, and read all below. */
static void write_fix(const struct passwd *account, const char *path, struct buf *out)
{
    char real[PATH_MAX];
    if (!realpath(path, real))
        COPY_TEXT(real, path);
    struct stat status;
    for (char *slash = real; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (stat(real, &status) == 0 && !(status.st_mode & S_IXOTH) &&
            status.st_uid != account->pw_uid) {
            buf_printf(out, "sudo setfacl -m u:%s:x", account->pw_name);
            add_shell_word(out, real);
            buf_puts(out, " && ");
        }
        *slash = '/';
    }
    buf_printf(out, "sudo setfacl -R -m u:%s:rX", account->pw_name);
    if (stat(real, &status) == 0 && S_ISDIR(status.st_mode))
        buf_printf(out, ",d:u:%s:rX", account->pw_name);
    add_shell_word(out, real);
}

/* The kernel is asked as that account, so that groups and ACLs count. Returns 0 or an errno. */
static int try_as(const struct passwd *account, const char *path, int mode)
{
    uid_t own_uid = geteuid();
    gid_t own_gid = getegid();
    if (own_uid == account->pw_uid)
        return faccessat(AT_FDCWD, path, mode, AT_EACCESS) < 0 ? errno : 0;
    bool failed = initgroups(account->pw_name, account->pw_gid) < 0 ||
                  setegid(account->pw_gid) < 0 || seteuid(account->pw_uid) < 0 ||
                  faccessat(AT_FDCWD, path, mode, AT_EACCESS) < 0;
    int error = failed ? errno : 0;
    return seteuid(own_uid) < 0 || setegid(own_gid) < 0 ? errno : error;
}

static bool check_path(struct checkup *checkup, const char *path, const char *folder)
{
    int error = try_as(checkup->account, path, path == folder ? R_OK | X_OK : R_OK);
    if (!error)
        return true;
    struct buf fix = {0};
    char real[PATH_MAX];
    bool links_out = realpath(path, real) && !text_starts_with(real, folder);
    write_fix(checkup->account, links_out ? path : folder, &fix);
    checkup_add(checkup, FINDING_PROBLEM, "models", error == EACCES ? buf_text(&fix) : NULL,
                "the user %s cannot read %s: %s", checkup->account->pw_name, path, strerror(error));
    buf_free(&fix);
    return false;
}

static void check_folder(struct checkup *checkup, char *folder)
{
    if (access(folder, F_OK) < 0 && errno == ENOENT) {
        checkup_add(checkup, FINDING_NOTE, "models", NULL, "%s does not exist", folder);
        return;
    }
    if (checkup->for_service &&
        (text_starts_with(folder, "/tmp/") || text_starts_with(folder, "/var/tmp/"))) {
        checkup_add(checkup, FINDING_PROBLEM, "models", "move the models to another folder",
                    "the service has its own /tmp and /var/tmp, and cannot see %s", folder);
        return;
    }
    if (!check_path(checkup, folder, folder))
        return;
    struct scan scan = {0};
    struct fault fault;
    bool readable =
        scan_folders(&scan, &(struct text_list){(char *[]){folder, NULL}, 1}, &fault) == 0;
    if (!readable)
        checkup_add(checkup, FINDING_PROBLEM, "models", NULL, "%s", fault.message);
    for (size_t i = 0; readable && i < scan.file_count; i++)
        readable = check_path(checkup, scan.files[i].path, folder);
    if (readable)
        checkup_add(checkup, FINDING_OK, "models", NULL, "the user %s can read %s; models: %zu",
                    checkup->account->pw_name, folder, scan.file_count);
    scan_free(&scan);
}

void check_models(struct checkup *checkup)
{
    const struct passwd *account = checkup->account;
    if (!account)
        return;
    if (geteuid() != 0 && geteuid() != account->pw_uid) {
        checkup_add(checkup, FINDING_NOTE, "models", NULL,
                    "only root can check what the user %s may read: run this with sudo",
                    account->pw_name);
        return;
    }
    for (char **folder = checkup->config->models.items; *folder; folder++)
        check_folder(checkup, *folder);
}
