/* Requests to Hugging Face, or to the mirror that HF_ENDPOINT names. Its failures are FAULT_TIMEOUT
 * where another try may work, and otherwise FAULT_NOT_FOUND. */
#ifndef CTL_PULL_HUB_H
#define CTL_PULL_HUB_H

#include <curl/curl.h>

#include "base/api_keys.h"
#include "base/json.h"

struct hub {
    const char *repository; /* OWNER/REPO */
    struct buf endpoint;
    struct key token; /* "" for none */
    CURL *curl;
    struct buf revision; /* the commit that was listed, which every download then asks for */
};

/* Checks the name and the environment, and connects to nothing. Close it either way. */
int hub_open(struct hub *hub, const char *repository, struct fault *fault);
void hub_close(struct hub *hub);

/* The repository's description, which has the array `siblings`. The caller owns it. */
cJSON *hub_list(struct hub *hub, struct fault *fault);

/* Takes the bytes that belong at `offset_bytes`. Returns 0, or fills the fault and returns -1. */
typedef int hub_sink(void *context, int64_t offset_bytes, const char *data, size_t size_bytes,
                     struct fault *fault);

/* Asks for a listed file from `offset_bytes` on. A server may start at 0 all the same. */
int hub_download(struct hub *hub, const char *path, int64_t offset_bytes, hub_sink *sink,
                 void *context, struct fault *fault);

#endif
