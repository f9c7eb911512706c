/* What admission keeps under state_dir: cached plans, and the leases. docs/service.md has the
 * formats. A folder that cannot be written is logged, and costs only the keeping. */
#ifndef ADMISSION_STORE_STORE_H
#define ADMISSION_STORE_STORE_H

#include "admission/core/core.h"
#include "admission/store/writer.h"

struct store {
    const char *folder;
    struct writer *writer;
    int lock_fd; /* one daemon at a time keeps its leases in a folder */
    bool keeps_leases;
    char boot_id[40];
};

/* Borrows `folder`. */
int store_open(struct store *store, const char *folder, struct fault *fault);
void store_close(struct store *store);

/* Reads the disk, on any thread. A missing, stale or damaged plan comes back with no steps. */
void store_read_plan(const struct store *store, const struct model_spec *spec,
                     struct model_plan *out);
/* Reads the disk, before the core's thread starts. */
void store_restore_leases(struct store *store, struct core *core);

/* These only queue a write. */
void store_put_plan(struct store *store, const struct model *model);
void store_put_leases(struct store *store, const struct core *core);

/* For the files of the store: NULL if the file is missing or no JSON, and the fault says which. */
cJSON *store_read_json(const char *path, struct fault *fault);

#endif
