/* A model that is both pinned and preloaded is meant to be there, so the core itself asks for it
 * again after its engine dies. */
#include <stdlib.h>

#include "admission/core/internal.h"

enum {
    RETRY_MS = 30000
};

static void restart_end(struct core *core, struct model *model)
{
    struct request *request = model->restart;
    model->restart = NULL;
    struct model_spec *spec = request->ask.spec;
    core_withdraw(core, request, core->now_ms); /* may free the model */
    model_spec_unref(spec);
    free(request);
}

static struct model_spec *find_preloaded(const struct model *model)
{
    const struct model_name *name;
    TAILQ_FOREACH (name, &model->names, link)
        if (name->spec->settings->preload)
            return name->spec;
    return NULL;
}

static void step(struct core *core, struct model *model)
{
    struct model_spec *preloaded = find_preloaded(model);
    model->lost &= model->residency.pinned && preloaded && !model->superseded && !core->closed;
    if (model->restart) {
        if (!model->lost || model->restart->state >= TICKET_DONE)
            restart_end(core, model);
        return;
    }
    if (!model->lost || model->holder || core->now_ms < model->revive_at_ms)
        return;
    model->revive_at_ms = core->now_ms + RETRY_MS;
    struct request *request = calloc(1, sizeof *request);
    if (!request)
        return;
    request->ask =
        (struct admission_request){.kind = REQUEST_LOAD, .spec = model_spec_ref(preloaded)};
    /* Not found through the spec, which may be from before a change to the files. */
    request->model = model;
    model->users++;
    model->restart = request;
    core_submit(core, request, core->now_ms);
}

void restart_pinned_run(struct core *core)
{
    for (struct model *model = TAILQ_FIRST(&core->models), *next; model; model = next) {
        next = TAILQ_NEXT(model, link);
        step(core, model);
    }
}
