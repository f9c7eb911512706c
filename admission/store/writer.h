/* Writes files under the state folder on a thread of its own, so that no caller waits on a disk. */
#ifndef ADMISSION_STORE_WRITER_H
#define ADMISSION_STORE_WRITER_H

#include "base/json.h"

struct writer;

struct writer *writer_start(void);
/* Finishes the queued writes first. Accepts NULL. */
void writer_stop(struct writer *writer);

/* Told on the writer's thread of each try to give the file this text. */
typedef void writer_sequel(const char *path, const struct buf *text, bool written);

/* Queues the file's next content, in place of any still queued for it, and deletes `content`. Its
 * folder is made if it is missing. A failure is logged, and the write is tried again until it
 * works, and once more at the stop. `sequel` may be NULL. */
void writer_put(struct writer *writer, const char *path, cJSON *content, writer_sequel *sequel);
/* Waits, for up to 5 s, until what was queued before the call has been tried. */
void writer_flush(struct writer *writer);

#endif
