/* Which of a model's files go with it. It reads the disk, and changes nothing. */
#ifndef CTL_REMOVE_DOOMED_H
#define CTL_REMOVE_DOOMED_H

#include "base/json.h"

/* From the daemon's /models/ID/files, fills two arrays: `deleted` with {path, size_bytes}, where a
 * link has no size, and `kept` with {path, reason}. Fails if the model is not ours to delete, or if
 * one of its files could not be deleted. */
int doomed_list(const cJSON *model, cJSON *deleted, cJSON *kept, struct fault *fault);

#endif
