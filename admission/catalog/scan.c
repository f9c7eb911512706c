#include "admission/catalog/scan.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "admission/catalog/file_names.h"
#include "admission/catalog/head_file.h"
#include "admission/catalog/model.h"
#include "admission/catalog/ollama_manifest.h"
#include "base/file.h"
#include "base/text.h"

#define REPOSITORY_PREFIX "models--"

enum {
    /* The coarsest timestamps in use. A folder that changed this recently may change again and
     * keep its stamp. */
    TIMESTAMP_GRAIN_S = 2,
    WARNINGS_MAX_BYTES = 16 << 10,
    REVISION_MAX_BYTES = 256,
};

struct folder_walk {
    struct scan *scan;
    struct buf path, label;   /* of the entry at hand */
    struct buf revision_path; /* inside a Hugging Face repository */
    uint64_t revision_stamp;
    size_t tree_bytes; /* of the path to a tree of Ollama's manifests, while inside it; else 0 */
    struct file_id *visited;
    size_t visited_count;
    bool unsettled;
    int error; /* ends the walk */
};

typedef void visit_entry(struct folder_walk *walk, const char *name, int depth);

static visit_entry visit;

void scan_warn(struct scan *scan, const char *format, ...)
{
    char line[1024];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(line, sizeof line, format, args);
    va_end(args);
    text_flatten(line);
    if (scan->warnings.size_bytes < WARNINGS_MAX_BYTES && !strstr(buf_text(&scan->warnings), line))
        buf_printf(&scan->warnings, "%s\n", line);
}

struct file_id file_id_of(const char *path)
{
    struct stat status;
    file_stamp(path, &status);
    return (struct file_id){status.st_dev, status.st_ino};
}

bool file_id_same(struct file_id one, struct file_id other)
{
    return one.inode && one.inode == other.inode && one.device == other.device;
}

static uint64_t stamp(struct folder_walk *walk, const char *path, struct stat *out)
{
    uint64_t stamp = file_stamps_add(&walk->scan->folders, path, out);
    walk->unsettled |= labs(time(NULL) - out->st_ctime) <= TIMESTAMP_GRAIN_S;
    return stamp;
}

static bool has_sibling(const char *path, const char *suffix)
{
    char sibling[PATH_MAX];
    (void)snprintf(sibling, sizeof sibling, "%s%s", path, suffix);
    return access(sibling, F_OK) == 0;
}

/* aria2 and browsers give a file its final name from the start. */
static bool is_downloading(const char *path, const struct stat *status)
{
    return has_sibling(path, ".aria2") || (!status->st_size && has_sibling(path, ".part"));
}

/* Turns the path into that of the first part. False if that one exists, and so stands for this. */
static bool stands_for_model(char *path)
{
    char *number = strchr(path, '\0') - PART_SUFFIX_BYTES + 1;
    if (strncmp(number, "00001", 5) == 0)
        return true;
    memset(number, '0', 4);
    number[4] = '1';
    return access(path, F_OK) < 0;
}

static bool is_repeat(const struct scan *scan, const struct found_file *file)
{
    for (const struct found_file *at = scan->files; at < scan->files + scan->file_count; at++) {
        if (strcmp(at->name, file->name) != 0)
            continue;
        bool is_older_snapshot = *file->revision_path && strcmp(at->label, file->label) == 0;
        if (is_older_snapshot || file_id_same(at->id, file->id) || !strcmp(at->path, file->path))
            return true;
    }
    return false;
}

static void free_file(struct found_file *file)
{
    free(file->path);
    free(file->label);
    free(file->revision_path);
}

/* False if the scan did not take it over. */
static bool keep_file(struct scan *scan, struct found_file *file, bool is_part)
{
    if (is_part && !stands_for_model(file->path))
        return false;
    text_flatten(file->label);
    file->name = (file->is_ollamas ? file->label : strrchr(file->label, '/')) + 1;
    file->id = file_id_of(file->path);
    if (is_repeat(scan, file))
        return false;
    if (scan->file_count == SCAN_MODELS_MAX) {
        scan_warn(scan, "the model folders hold more than %d models; the rest are not served",
                  SCAN_MODELS_MAX);
        return false;
    }
    scan->files[scan->file_count++] = *file;
    return true;
}

static void add_file(struct folder_walk *walk, const char *name)
{
    bool is_part = is_named(name, PART_PATTERN);
    size_t suffix_bytes = is_part ? PART_SUFFIX_BYTES : strlen(".gguf");
    struct found_file file = {
        .path = strdup(walk->path.data),
        .label = strndup(walk->label.data, walk->label.size_bytes - suffix_bytes),
        .revision_path = strdup(buf_text(&walk->revision_path)),
        .revision_stamp = walk->revision_stamp,
    };
    if (!file.path || !file.label || !file.revision_path)
        walk->error = ENOMEM;
    if (walk->error || !keep_file(walk->scan, &file, is_part))
        free_file(&file);
}

static char *find_weights(struct folder_walk *walk, const char *manifest_path)
{
    struct arena arena = {0};
    struct ollama_manifest manifest;
    struct fault flaw;
    int result =
        ollama_manifest_read(manifest_path, &arena, &walk->scan->folders, &manifest, &flaw);
    char *path = strdup(result < 0 ? manifest_path : manifest.weights);
    arena_free(&arena);
    return path;
}

/* Its label is only its name, so of several stores, or of a store's two trees, the first wins. */
static void add_manifest(struct folder_walk *walk, uint64_t manifest_stamp)
{
    struct buf label = {0};
    buf_putc(&label, '/');
    ollama_model_name(walk->path.data + walk->tree_bytes + 1, &label);
    struct found_file file = {
        .path = find_weights(walk, walk->path.data),
        .label = buf_take(&label),
        .revision_path = strdup(walk->path.data),
        .revision_stamp = manifest_stamp,
        .is_ollamas = true,
    };
    if (!file.path || !file.label || !file.revision_path)
        walk->error = ENOMEM;
    if (walk->error || !keep_file(walk->scan, &file, false))
        free_file(&file);
}

static int is_visible(const struct dirent *entry)
{
    return *entry->d_name != '.';
}

static int may_matter(const struct dirent *entry)
{
    const char *name = entry->d_name;
    return *name != '.' && !is_named(name, "datasets--*") && !is_named(name, "spaces--*") &&
           (entry->d_type != DT_REG || is_named(name, "*.gguf"));
}

/* False for a folder that was seen before, as in a loop of symlinks, or that passes a limit. */
static bool enter(struct folder_walk *walk, int depth)
{
    struct file_id id = file_id_of(walk->path.data);
    for (size_t i = 0; i < walk->visited_count; i++)
        if (file_id_same(walk->visited[i], id))
            return false;
    if (depth > SCAN_DEPTH_MAX) {
        scan_warn(walk->scan, "'%s' is more than %d folders deep, and is not searched for models",
                  walk->path.data, SCAN_DEPTH_MAX);
        return false;
    }
    if (walk->visited_count == SCAN_FOLDERS_MAX) {
        scan_warn(walk->scan, "the model folders hold more than %d folders; the rest are skipped",
                  SCAN_FOLDERS_MAX);
        return false;
    }
    walk->visited[walk->visited_count++] = id;
    struct stat status;
    stamp(walk, walk->path.data, &status);
    return true;
}

/* Calls `each` with the path and the label extended by each entry's name, in order of name. */
static void walk_folder(struct folder_walk *walk, int depth, visit_entry *each)
{
    if (walk->path.failed || !enter(walk, depth))
        return;
    struct dirent **entries = NULL;
    int count =
        scandir(walk->path.data, &entries, walk->tree_bytes ? is_visible : may_matter, alphasort);
    if (count < 0 && (errno == ENOMEM || errno == EMFILE || errno == ENFILE))
        walk->error = errno;
    else if (count < 0)
        scan_warn(walk->scan, "cannot read the models folder '%s': %s", walk->path.data,
                  strerror(errno));
    size_t path_bytes = walk->path.size_bytes;
    size_t label_bytes = walk->label.size_bytes;
    for (int i = 0; i < count; i++) {
        buf_printf(&walk->path, "/%s", entries[i]->d_name);
        buf_printf(&walk->label, "/%s", entries[i]->d_name);
        if (!walk->error && !walk->path.failed && !walk->label.failed)
            each(walk, entries[i]->d_name, depth + 1);
        buf_truncate(&walk->path, path_bytes);
        buf_truncate(&walk->label, label_bytes);
        free(entries[i]);
    }
    free((void *)entries);
}

static void visit_snapshot(struct folder_walk *walk, const char *name, int depth)
{
    buf_truncate(&walk->label, walk->label.size_bytes - strlen(name) - 1);
    walk_folder(walk, depth, visit);
}

/* The snapshot that refs/main names goes first, so that its files win. Others may hold more. */
static void walk_repository(struct folder_walk *walk, const char *name, int depth)
{
    buf_truncate(&walk->label, walk->label.size_bytes - strlen(name));
    const char *owner = name + strlen(REPOSITORY_PREFIX);
    const char *gap = strstr(owner, "--");
    if (gap)
        buf_printf(&walk->label, "%.*s/", (int)(gap - owner), owner);
    buf_puts(&walk->label, gap ? gap + 2 : owner);

    struct stat status;
    struct buf revision = {0};
    buf_printf(&walk->revision_path, "%s/refs/main", walk->path.data);
    walk->revision_stamp = stamp(walk, buf_text(&walk->revision_path), &status);
    if (S_ISREG(status.st_mode))
        (void)file_read(walk->revision_path.data, REVISION_MAX_BYTES, &revision);
    buf_truncate(&revision, strspn(buf_text(&revision), "0123456789abcdef"));

    buf_puts(&walk->path, "/snapshots");
    size_t snapshots_bytes = walk->path.size_bytes;
    buf_printf(&walk->path, "/%s", buf_text(&revision));
    if (revision.size_bytes && access(walk->path.data, F_OK) == 0)
        walk_folder(walk, depth + 1, visit);
    buf_truncate(&walk->path, snapshots_bytes);
    walk_folder(walk, depth, visit_snapshot);
    buf_truncate(&walk->revision_path, 0);
    walk->revision_stamp = 0;
    buf_free(&revision);
}

/* Here `depth` counts from the tree's top. */
static void visit_manifest(struct folder_walk *walk, const char *name, int depth)
{
    (void)name;
    struct stat status;
    uint64_t found = stamp(walk, walk->path.data, &status);
    if (depth < OLLAMA_NAME_DEPTH && S_ISDIR(status.st_mode))
        walk_folder(walk, depth, visit_manifest);
    else if (depth == OLLAMA_NAME_DEPTH && S_ISREG(status.st_mode))
        add_manifest(walk, found);
}

static void walk_ollama_store(struct folder_walk *walk)
{
    size_t store_bytes = walk->path.size_bytes;
    for (const char *const *tree = OLLAMA_MANIFEST_TREES; *tree; tree++) {
        buf_printf(&walk->path, "/%s", *tree);
        walk->tree_bytes = walk->path.size_bytes;
        if (!walk->path.failed)
            visit_manifest(walk, *tree, 0);
        buf_truncate(&walk->path, store_bytes);
    }
    walk->tree_bytes = 0;
}

static void visit(struct folder_walk *walk, const char *name, int depth)
{
    const char *path = walk->path.data;
    struct stat status;
    bool exists = file_stamp(path, &status) != 0;
    if (!S_ISDIR(status.st_mode)) {
        if (!is_named(name, "*.gguf")) {
            if (!exists) /* a symlink to a disk that is not mounted yet */
                stamp(walk, path, &status);
        } else if (!is_named(name, PROJECTOR_PATTERN) && !is_downloading(path, &status) &&
                   !head_file_is_one(path)) {
            add_file(walk, name);
        }
    } else if (!walk->revision_path.size_bytes && is_named(name, REPOSITORY_PREFIX "?*") &&
               has_sibling(path, "/snapshots")) {
        walk_repository(walk, name, depth);
    } else {
        if (ollama_is_store(path))
            walk_ollama_store(walk);
        walk_folder(walk, depth, visit);
    }
}

static void walk_root(struct folder_walk *walk, const char *root)
{
    buf_truncate(&walk->path, 0);
    buf_truncate(&walk->label, 0);
    buf_puts(&walk->path, root);
    buf_puts(&walk->label, root);
    if (walk->path.failed || walk->label.failed)
        return;
    struct stat status;
    if (stamp(walk, root, &status) && (S_ISDIR(status.st_mode) || is_named(root, "*/?*.gguf")))
        visit(walk, strrchr(root, '/') + 1, 0);
    else
        walk_folder(walk, 0, visit); /* which says what is wrong with it */
}

int scan_folders(struct scan *scan, const struct text_list *folders, struct fault *fault)
{
    /* Only the pages in use become resident, and both are freed after the scan. */
    struct folder_walk walk = {.scan = scan,
                               .visited = malloc(SCAN_FOLDERS_MAX * sizeof *walk.visited)};
    scan->files = malloc(SCAN_MODELS_MAX * sizeof *scan->files);
    walk.error = walk.visited && scan->files ? 0 : ENOMEM;
    for (char **root = folders->items; *root && !walk.error; root++)
        walk_root(&walk, *root);
    if (walk.path.failed || walk.label.failed || walk.revision_path.failed)
        walk.error = ENOMEM;
    if (walk.unsettled)
        file_stamps_clear(&scan->folders);
    buf_free(&walk.path);
    buf_free(&walk.label);
    buf_free(&walk.revision_path);
    free(walk.visited);
    if (walk.error)
        return fault_set(fault, walk.error == ENOMEM ? FAULT_NO_MEMORY : FAULT_SYSTEM,
                         "cannot search the model folders: %s", strerror(walk.error));
    return 0;
}

void scan_free(struct scan *scan)
{
    for (size_t i = 0; i < scan->file_count; i++)
        free_file(&scan->files[i]);
    free(scan->files);
    file_stamps_clear(&scan->folders);
    buf_free(&scan->warnings);
}
