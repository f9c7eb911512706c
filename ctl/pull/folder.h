/* Where a pulled model goes. */
#ifndef CTL_PULL_FOLDER_H
#define CTL_PULL_FOLDER_H

#include "base/buf.h"
#include "base/fault.h"

/* The first models folder of a settings file. With NULL, that of the user's service, else the
 * system's, else the one that roomd serves when it is started here. */
int folder_of_settings(const char *file, struct buf *out, struct fault *fault);

/* Creates and opens root/below, and waits until no other pull holds it. Follows no symlink in
 * `below`. Returns the descriptor, or -1. */
int folder_lock(const char *root, const char *below, struct fault *fault);

#endif
