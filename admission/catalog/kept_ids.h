/* The id that each file of the folders was given, so that it keeps it when a namesake appears.
 * docs/service.md has the format. */
#ifndef ADMISSION_CATALOG_KEPT_IDS_H
#define ADMISSION_CATALOG_KEPT_IDS_H

#include "admission/catalog/scan.h"

/* Zero-initialise it. */
struct kept_ids {
    struct buf records; /* each an origin, then an id and its NUL; those of absent files last */
    size_t count;
};

struct kept_id {
    uint64_t origin;
    const char *id;
};

/* The same for every version of the file that lies in its place. */
uint64_t kept_ids_origin(const struct found_file *file);

/* Start with a zeroed `at`. False after the last. */
bool kept_ids_next(const struct kept_ids *ids, struct kept_id *at);
/* Past a limit, above that of a scan, it adds nothing. `records` fails if memory runs out. */
void kept_ids_add(struct kept_ids *ids, uint64_t origin, const char *id);
bool kept_ids_have(const struct kept_ids *ids, const char *id);
bool kept_ids_equal(const struct kept_ids *one, const struct kept_ids *other);
void kept_ids_free(struct kept_ids *ids);

/* A file that cannot be used is logged and put aside, and gives no ids. */
void kept_ids_read(struct kept_ids *out, const char *state_dir);
/* A failure is logged, and costs only the keeping. */
void kept_ids_write(const struct kept_ids *ids, const char *state_dir);

#endif
