#include "tests/support/fake_files.h"

#include <unistd.h>

#include "admission/counters/kernel_file.h"

void fake_file(const char *folder, const char *name, const char *format, ...)
{
    char path[PATH_MAX];
    struct buf text = {0};
    va_list args;
    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    source_path(path, "%s/%s", folder, name);
    sandbox_write_text(path, buf_text(&text));
    buf_free(&text);
}

void fake_link(const char *folder, const char *name, const char *target)
{
    char path[PATH_MAX];
    source_path(path, "%s/%s", folder, name);
    unlink(path);
    sandbox_link(path, target);
}

void fake_unreadable(const char *folder, const char *name)
{
    fake_link(folder, name, ".");
}
