#include "admission/counters/cgroup.h"

#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>

#include "base/text.h"

#define NO_LIMIT INT64_MAX

struct cgroup_files {
    const char *filesystem;
    const char *limits[2];
    const char *usage, *events;
    const char *inactive, *active, *dirty, *writeback; /* in memory.stat */
};

static const struct cgroup_files v1 = {
    .filesystem = "cgroup",
    .limits = {"memory.limit_in_bytes"},
    .usage = "memory.usage_in_bytes",
    .events = "memory.oom_control",
    .inactive = "total_inactive_file",
    .active = "total_active_file",
    .dirty = "total_dirty",
    .writeback = "total_writeback",
};

static const struct cgroup_files v2 = {
    .filesystem = "cgroup2",
    .limits = {"memory.max", "memory.high"},
    .usage = "memory.current",
    .events = "memory.events",
    .inactive = "inactive_file",
    .active = "active_file",
    .dirty = "file_dirty",
    .writeback = "file_writeback",
};

/* ---- Finding the folder ---- */

static bool lists_memory(char *options)
{
    for (const char *option; (option = strsep(&options, ","));)
        if (strcmp(option, "memory") == 0)
            return true;
    return false;
}

/* On a hybrid host the memory controller's v1 line wins over the v2 line. Cuts up `text`. */
static const struct cgroup_files *parse_membership(char *text, char out_path[PATH_MAX])
{
    const struct cgroup_files *files = NULL;
    for (char *line; files != &v1 && (line = strsep(&text, "\r\n"));) {
        (void)strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        bool unified = line && !controllers[0];
        if (unified || (line && lists_memory(controllers))) {
            files = unified ? &v2 : &v1;
            source_path(out_path, "%s", line);
        }
    }
    return files;
}

/* mountinfo writes a space as \040. */
static void unescape(char *path)
{
    char *out = path;
    for (; *path; path++) {
        if (*path == '\\' && strspn(path + 1, "01234567") >= 3) {
            *out++ = (char)((path[1] - '0') * 64 + (path[2] - '0') * 8 + (path[3] - '0'));
            path += 3;
        } else {
            *out++ = *path;
        }
    }
    *out = '\0';
}

struct mount {
    char *root; /* the part of the hierarchy that it shows */
    char *point;
};

/* "ID PARENT DEVICE ROOT POINT OPTIONS TAGS... - FILESYSTEM SOURCE OPTIONS". Cuts up `line`. */
static bool parse_mount(char *line, const struct cgroup_files *files, struct mount *out)
{
    char *tail = strstr(line, " - ");
    if (!tail)
        return false;
    *tail = '\0';
    tail += strlen(" - ");
    const char *filesystem = strsep(&tail, " ");
    (void)strsep(&tail, " ");
    for (int i = 0; i < 4; i++)
        out->root = strsep(&line, " ");
    out->point = strsep(&line, " ");
    if (!out->point || strcmp(filesystem, files->filesystem) != 0 ||
        (files == &v1 && !lists_memory(tail)))
        return false;
    unescape(out->root);
    unescape(out->point);
    return true;
}

/* What is left of `path` below `ancestor`, as "" or "/...", or NULL if it lies elsewhere. */
static const char *path_below(const char *path, const char *ancestor)
{
    size_t ancestor_bytes = strcmp(ancestor, "/") == 0 ? 0 : strlen(ancestor);
    if (strncmp(path, ancestor, ancestor_bytes) != 0)
        return NULL;
    const char *rest = path + ancestor_bytes;
    bool above = text_starts_with(rest, "/../") || strcmp(rest, "/..") == 0;
    if (above || (*rest && *rest != '/'))
        return NULL;
    return strcmp(rest, "/") == 0 ? "" : rest;
}

/* A real procfs names mount points as this process sees them, wherever it is mounted itself. */
static const char *mount_prefix(const char *root)
{
    char proc[PATH_MAX];
    struct statfs status;
    source_path(proc, "%s/proc", root);
    return statfs(proc, &status) == 0 && status.f_type == PROC_SUPER_MAGIC ? "" : root;
}

/* Takes the mount that shows the most ancestors. `scratch` holds the membership on entry. */
static enum reading_state locate(struct cgroup *cgroup, const char *root, struct buf *scratch)
{
    char path[PATH_MAX];
    cgroup->files = parse_membership(scratch->data, path);
    if (!cgroup->files)
        return READING_ABSENT;
    if (source_load(scratch, root, "proc/self/mountinfo") != READING_OK)
        return READING_UNREADABLE;
    const char *prefix = mount_prefix(root);
    enum reading_state state = READING_ABSENT;
    size_t best_bytes = 0;
    for (char *text = scratch->data, *line; (line = strsep(&text, "\r\n"));) {
        struct mount mount;
        const char *rest =
            parse_mount(line, cgroup->files, &mount) ? path_below(path, mount.root) : NULL;
        if (!rest || (state == READING_OK && strlen(rest) <= best_bytes))
            continue;
        char top[PATH_MAX];
        source_path(top, "%s%s", prefix, mount.point);
        if (!top[0] || !source_exists(top, rest)) {
            state = state == READING_OK ? state : READING_UNREADABLE;
            continue;
        }
        state = READING_OK;
        best_bytes = strlen(rest);
        source_path(cgroup->folder, "%s%s", top, rest);
        cgroup->top_bytes = strlen(top);
        /* Only the true root has a release_agent. */
        cgroup->hidden_ancestors = cgroup->files == &v1 && !source_exists(top, "release_agent");
    }
    return state;
}

static enum reading_state follow_membership(struct cgroup *cgroup, const char *root,
                                            struct buf *scratch)
{
    enum reading_state state = source_load(scratch, root, "proc/self/cgroup");
    if (state != READING_OK)
        return state;
    if (cgroup->state == READING_UNREADABLE ||
        strcmp(buf_text(scratch), buf_text(&cgroup->membership)) != 0) {
        buf_free(&cgroup->membership);
        buf_puts(&cgroup->membership, buf_text(scratch));
        cgroup->state = locate(cgroup, root, scratch);
        buf_free(scratch); /* mountinfo can be large */
    }
    return cgroup->state;
}

/* ---- Reading the levels ---- */

struct cgroup_level {
    int64_t limit_bytes, usage_bytes, clean_cache_bytes;
};

/* False if a limit is unreadable. A level without the files has no limit. */
static bool read_limit(const struct cgroup *cgroup, const char *folder, struct buf *scratch,
                       int64_t *out_bytes)
{
    const struct cgroup_files *files = cgroup->files;
    int64_t lowest_bytes = NO_LIMIT;
    for (size_t i = 0; i < COUNT_OF(files->limits) && files->limits[i]; i++) {
        int64_t limit_bytes = NO_LIMIT;
        if (source_load_number(scratch, folder, files->limits[i], &limit_bytes) ==
            READING_UNREADABLE)
            return false;
        lowest_bytes = MIN(lowest_bytes, limit_bytes);
    }
    if (cgroup->hidden_ancestors && strlen(folder) == cgroup->top_bytes) {
        if (source_load(scratch, folder, "memory.stat") == READING_UNREADABLE)
            return false;
        int64_t outer_bytes =
            source_number(buf_text(scratch), "hierarchical_memory_limit", SOURCE_PLAIN);
        if (outer_bytes >= 0)
            lowest_bytes = MIN(lowest_bytes, outer_bytes);
    }
    *out_bytes = lowest_bytes;
    return true;
}

/* Not `file`: that includes tmpfs and shared memory, which cannot be dropped. */
static bool read_usage(const struct cgroup_files *files, const char *folder, struct buf *scratch,
                       struct cgroup_level *level)
{
    if (source_load_number(scratch, folder, files->usage, &level->usage_bytes) != READING_OK ||
        source_load(scratch, folder, "memory.stat") != READING_OK)
        return false;
    const char *names[] = {files->inactive, files->active, files->dirty, files->writeback};
    int64_t bytes[COUNT_OF(names)] = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        enum reading_state state =
            source_parse(source_field(buf_text(scratch), names[i]), SOURCE_PLAIN, &bytes[i]);
        if (state != READING_OK && state != READING_ABSENT)
            return false;
    }
    int64_t clean_bytes = MAX(0, bytes[0] + bytes[1] - bytes[2] - bytes[3]);
    level->clean_cache_bytes = MIN(clean_bytes, level->usage_bytes);
    return true;
}

static enum reading_state read_levels(const struct cgroup *cgroup, struct buf *scratch,
                                      struct readings *out)
{
    char folder[PATH_MAX];
    source_path(folder, "%s", cgroup->folder);
    int64_t least_headroom_bytes = NO_LIMIT;
    int64_t lowest_limit_bytes = NO_LIMIT;
    for (;; *strrchr(folder, '/') = '\0') {
        struct cgroup_level level = {0};
        if (!read_limit(cgroup, folder, scratch, &level.limit_bytes))
            return READING_UNREADABLE;
        if (level.limit_bytes != NO_LIMIT) {
            if (!read_usage(cgroup->files, folder, scratch, &level))
                return READING_UNREADABLE;
            lowest_limit_bytes = MIN(lowest_limit_bytes, level.limit_bytes);
            int64_t headroom_bytes =
                level.limit_bytes - (level.usage_bytes - level.clean_cache_bytes);
            if (headroom_bytes < least_headroom_bytes) {
                least_headroom_bytes = headroom_bytes;
                out->cgroup.limit_bytes = level.limit_bytes;
                out->cgroup.usage_bytes = level.usage_bytes;
                out->cgroup.clean_cache_bytes = level.clean_cache_bytes;
            }
        }
        if (strlen(folder) <= cgroup->top_bytes)
            break;
    }
    if (lowest_limit_bytes == NO_LIMIT)
        return READING_UNLIMITED;
    out->cgroup.lowest_limit_bytes = lowest_limit_bytes;
    return READING_OK;
}

int64_t cgroup_read(struct cgroup *cgroup, const char *root, struct buf *scratch,
                    struct readings *out)
{
    out->cgroup.state = follow_membership(cgroup, root, scratch);
    if (out->cgroup.state != READING_OK)
        return -1;
    out->cgroup.state = read_levels(cgroup, scratch, out);
    (void)source_load(scratch, cgroup->folder, cgroup->files->events);
    return source_number(buf_text(scratch), "oom_kill", SOURCE_PLAIN);
}

void cgroup_free(struct cgroup *cgroup)
{
    buf_free(&cgroup->membership);
}
