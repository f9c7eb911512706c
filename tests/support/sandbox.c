#include "tests/support/sandbox.h"

#include <ftw.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"

static char earlier[PATH_MAX], folder[PATH_MAX];

int sandbox_enter(void **state)
{
    (void)state;
    char name[] = P_tmpdir "/roomd-test-XXXXXX";
    return getcwd(earlier, sizeof earlier) && mkdtemp(name) && realpath(name, folder)
               ? chdir(folder)
               : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

int sandbox_leave(void **state)
{
    (void)state;
    return chdir(earlier) < 0 ? -1 : nftw(folder, remove_entry, 32, FTW_DEPTH | FTW_PHYS);
}

const char *sandbox_path(const char *path)
{
    static char absolute[2 * PATH_MAX];
    snprintf(absolute, sizeof absolute, "%s/%s", folder, path);
    return absolute;
}

static void make_parents(const char *path)
{
    char copy[PATH_MAX];
    COPY_TEXT(copy, path);
    assert_int_equal(file_make_folders(dirname(copy)), 0);
}

void sandbox_write(const char *path, const void *data, size_t size_bytes)
{
    make_parents(path);
    unlink(path); /* truncating makes some file systems flush */
    FILE *file = fopen(path, "we");
    assert_true(file && fwrite(data, 1, size_bytes, file) == size_bytes && fclose(file) == 0);
}

void sandbox_write_text(const char *path, const char *text)
{
    sandbox_write(path, text, strlen(text));
}

void sandbox_link(const char *path, const char *target)
{
    make_parents(path);
    assert_int_equal(symlink(target, path), 0);
}

void sandbox_assert_contains(const char *text, const char *part, const char *file, int line)
{
    if (strstr(text, part))
        return;
    print_error("\"%.2000s\" lacks \"%s\"\n", text, part);
    _fail(file, line);
}
