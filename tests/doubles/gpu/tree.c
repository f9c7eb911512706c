#include "tests/doubles/gpu/tree.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

const char *tree_root(void)
{
    const char *root = getenv("GPU_DOUBLE");
    return root && *root == '/' ? root : NULL;
}

const char *tree_suffix(const char *path)
{
    const char *root = tree_root();
    size_t root_bytes = root ? strlen(root) : 0;
    return root && !strncmp(path, root, root_bytes) && path[root_bytes] == '/' ? path + root_bytes
                                                                               : NULL;
}

int tree_open(const char *name, int flags)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", *name == '/' ? "" : tree_root(), name);
    return (int)syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, 0666);
}

void tree_close(int fd)
{
    syscall(SYS_close, fd);
}

bool tree_read(const char *name, char *out, size_t out_bytes)
{
    int fd = tree_open(name, O_RDONLY);
    ssize_t got_bytes = fd < 0 ? -1 : read(fd, out, out_bytes - 1);
    out[got_bytes < 0 ? 0 : got_bytes] = '\0';
    tree_close(fd);
    return got_bytes >= 0;
}

int64_t tree_number(const char *name, const char *label)
{
    char text[4096];
    tree_read(name, text, sizeof text);
    const char *found = strstr(text, label);
    return found ? strtoll(found + strlen(label), NULL, 10) : 0;
}

void tree_write_number(const char *name, int64_t number)
{
    char path[PATH_MAX], draft[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", tree_root(), name);
    snprintf(draft, sizeof draft, "%s/double/draft.%d", tree_root(), (int)gettid());
    int fd = tree_open(draft, O_WRONLY | O_CREAT | O_TRUNC);
    if (fd < 0 || dprintf(fd, "%" PRId64 "\n", number) < 0 || rename(draft, path) < 0) {
        fprintf(stderr, "the GPU double cannot write %s: %m\n", path);
        abort();
    }
    tree_close(fd);
}
