/* The budget's terms as bars. */
#ifndef CTL_QUERY_BARS_H
#define CTL_QUERY_BARS_H

#include "base/json.h"
#include "ctl/cli/screen.h"

/* `budget` is the answer of /budget. Terms that do not apply are left out. */
void bars_print(struct screen *screen, const cJSON *budget);

#endif
