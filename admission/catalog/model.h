/* One id of the catalog: a path, its settings, and the cached verdict on its files. */
#ifndef ADMISSION_CATALOG_MODEL_H
#define ADMISSION_CATALOG_MODEL_H

#include <stdatomic.h>

#include "admission/catalog/catalog.h"
#include "admission/catalog/disk_lock.h"
#include "admission/catalog/scan.h"

struct catalog_model {
    /* These never change. */
    char *id;
    char *path;
    char *revision_path; /* a file that changes when a newer copy may be elsewhere, or "" */
    bool is_ollamas;     /* `revision_path` is then its manifest */
    const struct model_settings *settings;

    atomic_uint references;
    struct disk_lock lock; /* over the rest, so that a slow file holds up only its own model */
    struct file_stamps files;
    uint64_t paths_hash; /* of the list that they were read from */
    struct model_spec *spec;
    char *damage;     /* why there is no spec */
    bool was_refused; /* at the last reading, for whatever cause */
};

/* Copies the texts. NULL without memory. */
struct catalog_model *catalog_model_create(const char *id, const struct found_file *file,
                                           const struct model_settings *settings);
struct catalog_model *catalog_model_ref(struct catalog_model *model);
/* Accepts NULL. */
void catalog_model_unref(struct catalog_model *model);

/* A new reference. Reads the headers only if the files have changed since the last call.
 * FAULT_QUEUE_FULL says nothing of the model: see disk_lock.h. */
struct model_spec *catalog_model_validate(struct catalog_model *model,
                                          const struct engine_files *list, struct config *config,
                                          const struct engine_device *device, struct fault *fault);

#endif
