/* Walks the model folders. It opens only Ollama's manifests, and files that may be prediction
 * heads. */
#ifndef ADMISSION_CATALOG_SCAN_H
#define ADMISSION_CATALOG_SCAN_H

#include "admission/catalog/file_stamps.h"
#include "config/config.h"

enum {
    SCAN_DEPTH_MAX = 12,
    SCAN_FOLDERS_MAX = 8192,
    SCAN_MODELS_MAX = 4096,
};

struct file_id {
    dev_t device;
    ino_t inode; /* 0 for a missing file */
};

struct found_file {
    char *path; /* of the first part, through any symlinks */
    /* The path without its suffix, as people would say it: a Hugging Face snapshot's folders become
     * OWNER/REPO. One line of valid UTF-8. */
    char *label;
    const char *name;    /* the label's last component, or Ollama's name for it */
    char *revision_path; /* a Hugging Face repository's refs/main, its manifest, or "" */
    uint64_t revision_stamp;
    struct file_id id;
    bool is_ollamas; /* `path` is its blob or, if that cannot be told, its manifest */
};

/* Zero-initialise it. */
struct scan {
    struct found_file *files;
    size_t file_count;
    struct file_stamps folders; /* while this is unchanged, another scan would find the same */
    struct buf warnings;        /* lines */
};

/* Fails only for lack of memory or descriptors. Free the scan either way. */
int scan_folders(struct scan *scan, const struct text_list *folders, struct fault *fault);
void scan_warn(struct scan *scan, const char *format, ...) PRINTF_LIKE(2, 3);
void scan_free(struct scan *scan);

struct file_id file_id_of(const char *path);
bool file_id_same(struct file_id one, struct file_id other);

#endif
