/* What the HSA and HIP doubles share. They show a discrete card at 0001:03:00.0 and a Strix Halo at
 * 0000:c5:00.0, in opposite orders, and misbehave as the words in $ROCM_DOUBLE say. */
#ifndef TESTS_DOUBLES_ROCM_SCRIPT_H
#define TESTS_DOUBLES_ROCM_SCRIPT_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"

static inline bool scripted(const char *word)
{
    const char *script = getenv("ROCM_DOUBLE");
    return script && strstr(script, word);
}

#endif
