/* What holds between any two calls of the core, whatever its input. Only a bug breaks one, and a
 * wrong ledger would admit what does not fit, so the daemon stops there. */
#include "admission/core/internal.h"

static void check_engine(const struct core *core, const struct holder *holder)
{
    const struct engine_run *run = &holder->run;
    assert(holder->engine && run->model->users > 0);
    assert(run->launched->key == run->model->spec->key);
    assert(holder_is_live(holder) == (run->model->holder == holder));
    assert(!holder_is_in(holder, RUN_READY) || run->loaded);
    assert(run->grants >= 0 && (run->grants == 0 || run->loaded));
    /* No answer is cut off, but by a failure or a shutdown. */
    assert(run->grants == 0 || holder_is_live(holder) || run->failed || core->closed);
    /* Nothing is kept that could have been collected. */
    assert(!holder_is_in(holder, RUN_GONE) || run->grants > 0 || run->suspect);
}

static void check_holders(const struct core *core)
{
    size_t leases = ledger_lease_count(core);
    assert(leases <= LEASES_MAX && core->holder_count - leases <= ENGINES_MAX);
    for (size_t i = 0; i < core->holder_count; i++) {
        const struct holder *holder = core->holders[i];
        assert(i == 0 || core->holders[i - 1]->serial < holder->serial);
        assert(holder->need.device_bytes >= 0 && holder->need.host_bytes >= 0);
        if (holder_is_engine(holder))
            check_engine(core, holder);
        else
            assert((holder->engine != NULL) ==
                   (holder->kind == HOLDER_LENDER && !holder_has_exited(holder)));
    }
}

static void check_requests(const struct core *core)
{
    int64_t last_serial = 0;
    int grants = 0;
    const struct request *request;
    TAILQ_FOREACH (request, &core->requests, link) {
        assert(request->listed && request->serial > last_serial);
        assert(request->granted == (request->state == TICKET_GRANTED));
        assert(!request->granted || request->holder);
        assert(!request->holder || holder_model(request->holder) == request->model);
        last_serial = request->serial;
        grants += request->granted;
    }
    /* A grant that has failed is unlisted, and counts until it is withdrawn. */
    for (size_t i = 0; i < core->holder_count; i++)
        grants -= holder_is_engine(core->holders[i]) ? core->holders[i]->run.grants : 0;
    assert(grants <= 0);
}

void invariants_check(const struct core *core)
{
    check_holders(core);
    check_requests(core);
    const struct model *model;
    TAILQ_FOREACH (model, &core->models, link) {
        assert(model->listed && !TAILQ_EMPTY(&model->names));
        assert(model->users > 0 || (!model->superseded && !model->holder));
    }
}
