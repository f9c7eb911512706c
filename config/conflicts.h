/* The checks that span several settings. */
#ifndef CONFIG_CONFLICTS_H
#define CONFIG_CONFLICTS_H

#include "config/source.h"

/* `config` was built from `source`, which tells where each value was written. */
int conflicts_check(const struct config *config, const struct source *source, struct fault *fault);

#endif
