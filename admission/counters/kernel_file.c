#include "admission/counters/kernel_file.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

/* mountinfo is the longest: megabytes on a host with thousands of containers. */
#define SOURCE_MAX_BYTES ((size_t)(16 * MIB))

void source_path(char out[PATH_MAX], const char *format, ...)
{
    va_list args;
    va_start(args, format);
    if (vsnprintf(out, PATH_MAX, format, args) >= PATH_MAX)
        out[0] = '\0';
    va_end(args);
}

bool source_exists(const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct stat status;
    source_path(path, "%s/%s", folder, name);
    return lstat(path, &status) == 0;
}

enum reading_state source_load(struct buf *text, const char *folder, const char *name)
{
    char path[PATH_MAX];
    source_path(path, "%s/%s", folder, name);
    buf_truncate(text, 0);
    int result = file_read(path, SOURCE_MAX_BYTES, text);
    if (result == 0 && strlen(buf_text(text)) == text->size_bytes)
        return READING_OK;
    buf_free(text);
    return result == -ENOENT ? READING_ABSENT : READING_UNREADABLE;
}

const char *source_field(const char *text, const char *name)
{
    size_t name_bytes = strlen(name);
    for (const char *at = text; (at = strstr(at, name)); at += name_bytes) {
        const char *rest = at + name_bytes;
        if ((at == text || at[-1] == '\n') && (*rest == ':' || isblank((unsigned char)*rest)))
            return rest + 1 + strspn(rest + 1, " \t");
    }
    return NULL;
}

static bool line_is(const char *text, const char *word)
{
    size_t word_bytes = strlen(word);
    if (strncmp(text, word, word_bytes) != 0)
        return false;
    text += word_bytes + strspn(text + word_bytes, " \t\r");
    return *text == '\n' || *text == '\0';
}

static int64_t unit_bytes(const char *suffix, enum source_unit unit)
{
    static const struct {
        enum source_unit unit;
        const char *suffix;
        int64_t factor;
    } units[] = {
        {SOURCE_PLAIN, "", 1},     {SOURCE_KB, " kB", KIB},   {SOURCE_DRM, "", 1},
        {SOURCE_DRM, " KiB", KIB}, {SOURCE_DRM, " MiB", MIB},
    };
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (units[i].unit == unit && line_is(suffix, units[i].suffix))
            return units[i].factor;
    return 0;
}

enum reading_state source_parse(const char *value, enum source_unit unit, int64_t *out)
{
    if (!value)
        return READING_ABSENT;
    char *end = NULL;
    int64_t number = strtoll(value, &end, 10); /* saturates */
    int64_t factor = unit_bytes(end, unit);
    if (!isdigit((unsigned char)*value) || !factor)
        return READING_UNREADABLE;
    if (number > SIZE_MAX_BYTES / factor)
        return READING_UNLIMITED;
    *out = number * factor;
    return READING_OK;
}

enum reading_state source_load_number(struct buf *scratch, const char *folder, const char *name,
                                      int64_t *out)
{
    enum reading_state state = source_load(scratch, folder, name);
    if (state != READING_OK)
        return state;
    const char *text = buf_text(scratch);
    const char *rest = strchrnul(text, '\n');
    if (rest[strspn(rest, " \t\r\n")])
        return READING_UNREADABLE;
    return line_is(text, "max") ? READING_UNLIMITED : source_parse(text, SOURCE_PLAIN, out);
}

int64_t source_number(const char *text, const char *name, enum source_unit unit)
{
    int64_t number = -1;
    (void)source_parse(source_field(text, name), unit, &number);
    return number;
}

int64_t source_name_number(const char *name, const char *prefix)
{
    int64_t number = -1;
    if (text_starts_with(name, prefix))
        (void)source_parse(name + strlen(prefix), SOURCE_PLAIN, &number);
    return number;
}

bool source_list(const char *folder, void (*visit)(void *context, const char *name), void *context)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return false;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (entry->d_name[0] != '.')
            visit(context, entry->d_name);
    closedir(listing);
    return true;
}
