#include "server/retrial.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"

enum {
    FIRST_PAUSE_MS = 1000,
    PAUSE_DOUBLINGS_MAX = 6,
    /* A backend that is refused this often, with room to spare, gives way to one that works. */
    REFUSALS_MAX = 3,
};

/* The main thread and the trial's each own it, and the last to let go frees it. */
struct trial_attempt {
    atomic_int owners;
    struct config *config;
    enum engine_if_full if_full;
    int result;
    struct engine_device device;
    struct fault fault;
};

static void let_go(struct trial_attempt *attempt)
{
    if (attempt && --attempt->owners == 0) {
        config_unref(attempt->config);
        free(attempt);
    }
}

static void *run_trial(void *data)
{
    struct trial_attempt *attempt = data;
    const struct config *config = attempt->config;
    attempt->result =
        engine_probe(engine_backend_named(config->backend), config->gpu, config->probe_root,
                     config->load_timeout_ms, attempt->if_full, &attempt->device, &attempt->fault);
    let_go(attempt);
    return NULL;
}

/* After a failure, the next look at the headroom starts another. */
static void start_trial(struct retrial *retrial, struct config *config)
{
    struct trial_attempt *attempt = malloc(sizeof *attempt);
    if (!attempt)
        return;
    *attempt = (struct trial_attempt){
        .owners = 2,
        .config = config_ref(config),
        .if_full = retrial->refusals < REFUSALS_MAX ? ENGINE_IF_FULL_WAIT : ENGINE_IF_FULL_TRY_NEXT,
    };
    if (thread_start(NULL, "retrial", 0, run_trial, attempt) == 0) {
        retrial->attempt = attempt;
    } else {
        attempt->owners = 1;
        let_go(attempt);
    }
}

/* A trial on a full GPU could take the last bytes from the job that fills it. */
static void await_room(struct retrial *retrial, struct server *server, struct need need)
{
    if (!retrial->ticket) {
        struct fault ignored;
        struct admission_request question = {.kind = REQUEST_BUDGET};
        if (clock_now_ms() >= retrial->due_ms)
            retrial->ticket = ticket_open(server->admission, &question, &ignored);
        return;
    }
    enum ticket_state state = ticket_state(retrial->ticket);
    if (state != TICKET_DONE && state != TICKET_FAILED)
        return;
    const struct admission_snapshot *now =
        state == TICKET_DONE ? ticket_snapshot(retrial->ticket) : NULL;
    if (now) {
        struct headroom room = budget_side_headroom(&now->budget, SIDE_DEVICE, &(struct charge){0});
        if (room.known ? room.bytes >= need.device_bytes : !room.late)
            start_trial(retrial, server->setup->config);
    }
    ticket_close(retrial->ticket);
    retrial->ticket = NULL;
}

void retrial_log_device(const struct engine_device *device)
{
    log_info("models run on %s (%s%s%s): %s", engine_backend_name(device->backend), device->name,
             *device->pci ? " at " : "", device->pci, device->reason);
}

static bool decides_alike(const struct engine_device *a, const struct engine_device *b)
{
    return a->backend == b->backend && a->integrated == b->integrated && !strcmp(a->pci, b->pci) &&
           !strcmp(a->runtime, b->runtime);
}

static enum retrial_news take_verdict(struct retrial *retrial, struct origin *origin,
                                      struct fault *fault)
{
    const struct trial_attempt *attempt = retrial->attempt;
    const struct engine_device *device = &attempt->device;
    if (attempt->result < 0) {
        *fault = attempt->fault;
        return RETRIAL_FAILED;
    }
    bool untried = attempt->result == ENGINE_PROBE_PUT_OFF;
    if (untried && device->backend == origin->device.backend) {
        log_warn("%s was refused memory again in its trial", engine_backend_name(device->backend));
        retrial->due_ms =
            clock_now_ms() + (FIRST_PAUSE_MS << MIN(retrial->refusals, PAUSE_DOUBLINGS_MAX));
        retrial->refusals++;
        return RETRIAL_NOTHING;
    }
    origin->untried = untried;
    retrial_log_device(device);
    if (decides_alike(device, &origin->device))
        return RETRIAL_NOTHING;
    origin->device = *device;
    return RETRIAL_MOVED;
}

enum retrial_news retrial_advance(struct retrial *retrial, struct server *server,
                                  struct origin *origin, struct fault *fault)
{
    if (origin->untried && !retrial->attempt)
        await_room(retrial, server, origin->device.dry_run);
    if (!retrial->attempt || retrial->attempt->owners > 1)
        return RETRIAL_NOTHING;
    enum retrial_news news = take_verdict(retrial, origin, fault);
    retrial_stop(retrial);
    return news;
}

void retrial_stop(struct retrial *retrial)
{
    ticket_close(retrial->ticket);
    let_go(retrial->attempt);
    retrial->ticket = NULL;
    retrial->attempt = NULL;
}
