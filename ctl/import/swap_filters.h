/* llama-swap's filters, which rewrite requests, as a model's defaults. */
#ifndef CTL_IMPORT_SWAP_FILTERS_H
#define CTL_IMPORT_SWAP_FILTERS_H

#include "base/json.h"
#include "ctl/import/draft.h"

/* Call it once the section has all else. Each other name of setParamsByID becomes a section of its
 * own, which shares the model's engine. */
void swap_filters_translate(struct conf_section *model, const cJSON *filters);

#endif
