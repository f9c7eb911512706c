/* The files that llama-server has downloaded for its -hf flag. */
#ifndef CTL_IMPORT_HUB_CACHE_H
#define CTL_IMPORT_HUB_CACHE_H

#include "ctl/import/draft.h"

/* `repository` is OWNER/REPO[:QUANT], and `file` may be NULL. The path belongs to the draft. NULL
 * unless this user's caches hold exactly one such model. */
const char *hub_cache_find(struct conf_draft *draft, const char *repository, const char *file);

#endif
