/* The core itself asks for a model that is meant to be there: one that is both pinned and preloaded
 * after its engine dies, and one that is changing its shape. */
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
    bool answered = model->restart && model->restart->state >= TICKET_DONE;
    if (model->superseded || core->closed || (answered && model->restart->state == TICKET_FAILED))
        reshape_end(model, NULL);
    if (model->restart) {
        if (answered || !(model->lost || model->reshape.pending))
            restart_end(core, model);
        return;
    }
    bool revives = model->lost && !model->holder && core->now_ms >= model->revive_at_ms;
    if (!revives && !model->reshape.pending)
        return;
    model->revive_at_ms = core->now_ms + RETRY_MS;
    struct request *request = calloc(1, sizeof *request);
    if (!request)
        return;
    request->ask = (struct admission_request){
        .kind = REQUEST_LOAD, .spec = model_spec_ref(preloaded ? preloaded : model->spec)};
    /* Not found through the spec, which may be from before a change to the files. */
    request->model = model;
    model->users++;
    model->restart = request;
    core_submit(core, request, core->now_ms);
}

void restart_run(struct core *core)
{
    for (struct model *model = TAILQ_FIRST(&core->models), *next; model; model = next) {
        next = TAILQ_NEXT(model, link);
        step(core, model);
    }
}
