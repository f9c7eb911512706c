/* The table from names to models, built from one scan. Letter case never tells names apart. */
#ifndef ADMISSION_CATALOG_INDEX_H
#define ADMISSION_CATALOG_INDEX_H

#include "admission/catalog/kept_ids.h"
#include "admission/catalog/model.h"

struct index_entry {
    const char *name; /* model->id itself, or an alias */
    struct catalog_model *model;
    uint64_t revision_stamp; /* of model->revision_path, at the scan */
};

/* Zero-initialise it. */
struct index {
    struct index_entry *entries; /* in order of name; each holds a reference */
    size_t count;
    struct kept_ids kept;
};

/* Shares the models of `previous` that have not moved, with their verdicts, and leaves each file
 * the id that it has there. Adds to the scan's
 * warnings. Free the index either way. */
int index_build(struct index *index, struct scan *scan, const struct config *config,
                const struct index *previous, struct fault *fault);
const struct index_entry *index_find(const struct index *index, const char *name);
/* FAULT_NOT_FOUND, with a few ids: first those that resemble `name`. Returns -1. */
int index_not_found(const struct index *index, const char *name, struct fault *fault);
void index_free(struct index *index);

#endif
