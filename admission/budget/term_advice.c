/* What the operator could change so that a term has more headroom. */
#include <string.h>

#include "admission/budget/budget.h"
#include "admission/counters/advice.h"
#include "base/units.h"

static void add_sentence(struct term_advice *out, const char *cause, const char *fix)
{
    size_t used_bytes = strlen(out->text);
    if (*cause)
        (void)snprintf(out->text + used_bytes, sizeof out->text - used_bytes, "%s%s: %s",
                       used_bytes ? "; " : "", cause, fix);
}

static void advise_on_gtt(const struct budget *budget, struct term_advice *out)
{
    const struct term_figures *gtt = &budget->terms[TERM_GTT];
    const struct term_figures *host = &budget->terms[TERM_HOST];
    if (host->state != READING_OK ||
        host->headroom_bytes < gtt->headroom_bytes + gtt->reserve_bytes + GIB)
        return;
    (void)snprintf(out->text, sizeof out->text,
                   "the kernel lets the GPU use only %s of %s of RAM: raise ttm.pages_limit, as "
                   "`roomctl doctor` shows",
                   size_format(gtt->total_bytes).text, size_format(host->total_bytes).text);
}

struct term_advice budget_advise(const struct budget *budget, enum term term)
{
    const struct readings *readings = &budget->readings;
    struct term_advice advice = {""};
    if (budget->terms[term].state != READING_OK)
        return advice;
    if (term == TERM_GTT)
        advise_on_gtt(budget, &advice);
    if (term == TERM_VRAM && readings->apu && budget->placement == PLACE_VRAM)
        add_sentence(&advice, "HIP can use only the BIOS's carve-out",
                     "`roomctl doctor` shows how to give it the rest of the RAM");
    if (term == TERM_HOST) {
        struct advice zfs = advice_on_zfs(readings, readings->host.zfs_arc_bytes);
        struct advice cma = advice_on_cma(readings);
        add_sentence(&advice, zfs.cause, zfs.fix);
        add_sentence(&advice, cma.cause, cma.fix);
    }
    return advice;
}
