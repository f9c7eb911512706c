/* Writes files under the state folder on a thread of its own, so that no caller waits on a disk. */
#ifndef ADMISSION_STORE_WRITER_H
#define ADMISSION_STORE_WRITER_H

#include "base/json.h"

struct writer;

struct writer *writer_start(void);
/* Finishes the queued writes first. Accepts NULL. */
void writer_stop(struct writer *writer);

/* Queues the file's next content, in place of any still queued for it, and deletes `content`.
 * A failure is logged. */
void writer_put(struct writer *writer, const char *path, cJSON *content);
/* Waits, for up to 5 s, until what was queued before the call is written. */
void writer_flush(struct writer *writer);

#endif
