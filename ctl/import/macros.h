/* llama-swap's ${name}, ${MODEL_ID} and ${env.NAME}. ${PORT} and ${PID} stay as they are. */
#ifndef CTL_IMPORT_MACROS_H
#define CTL_IMPORT_MACROS_H

#include "base/json.h"

struct macro_scope {
    const cJSON *own, *shared; /* the model's macros win over the file's; either may be NULL */
    const char *model_id;
};

/* Expands every string and key below `item`, and drops their comment lines. A string that is only
 * the macro of a number or a boolean becomes that. What cannot be expanded stays, and the last such
 * thing is in the fault. */
int macros_expand(const struct macro_scope *scope, cJSON *item, struct fault *fault);

#endif
