/* One file of a model, downloaded under a hidden name until it is known to be right. */
#ifndef CTL_PULL_DOWNLOAD_H
#define CTL_PULL_DOWNLOAD_H

#include "ctl/pull/choice.h"
#include "ctl/pull/hub.h"

struct download {
    const struct remote_file *file;
    int folder_fd; /* borrowed, and locked */
    const char *name;
    char hidden_name[96];
    bool in_place; /* the right file has its final name */
    int64_t missing_bytes;
};

/* Finds out how much is here already, and drops what is left of other versions' downloads. */
int download_survey(struct download *part, const struct remote_file *file, int folder_fd,
                    struct fault *fault);

/* Completes the hidden file, checks it and syncs it. A wrong one is deleted. */
int download_download(const struct download *part, struct hub *hub, struct fault *fault);

#endif
