#include "server/departures.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/thread.h"

enum {
    CHECK_PERIOD_MS = 2000,
    STOP_WAIT_S = 1,
};

struct departure_check {
    pthread_t thread;
    struct setup *setup;
    struct buf ids; /* each with its NUL */
    bool any_is_gone;
};

static void *look_for_models(void *argument)
{
    struct departure_check *check = argument;
    const char *end = check->ids.data + check->ids.size_bytes;
    catalog_always_wait();
    for (const char *id = check->ids.data; id < end; id = strchr(id, '\0') + 1) {
        struct fault fault;
        struct model_spec *spec = catalog_find(check->setup->catalog, id, &fault);
        check->any_is_gone |= spec ? strcmp(spec->id, id) != 0 : fault.kind != FAULT_NO_MEMORY;
        model_spec_unref(spec);
    }
    return NULL;
}

static void free_check(struct departure_check *check)
{
    setup_unref(check->setup);
    buf_free(&check->ids);
    free(check);
}

/* NULL if nothing is loaded, or for lack of memory. */
static struct departure_check *start_check(const struct admission_snapshot *snapshot,
                                           struct server *server)
{
    struct departure_check *check = calloc(1, sizeof *check);
    if (!check)
        return NULL;
    check->setup = server_setup(server);
    for (size_t i = 0; i < snapshot->model_count; i++)
        if (snapshot->models[i].state == MODEL_STATE_READY)
            buf_add(&check->ids, snapshot->models[i].id, strlen(snapshot->models[i].id) + 1);
    if (check->ids.size_bytes && !check->ids.failed &&
        thread_start(&check->thread, "departures", 0, look_for_models, check) == 0)
        return check;
    free_check(check);
    return NULL;
}

static bool finish_check(struct departures *departures)
{
    bool is_sure = departures->check->any_is_gone && departures->missed_one;
    departures->missed_one = departures->check->any_is_gone && !is_sure;
    free_check(departures->check);
    departures->check = NULL;
    return is_sure;
}

bool departures_advance(struct departures *departures, struct server *server)
{
    if (departures->check) {
        if (pthread_tryjoin_np(departures->check->thread, NULL) == 0)
            return finish_check(departures);
    } else if (departures->ticket) {
        enum ticket_state state = ticket_state(departures->ticket);
        if (state == TICKET_WAITING)
            return false;
        if (state == TICKET_DONE)
            departures->check = start_check(ticket_snapshot(departures->ticket), server);
        ticket_close(departures->ticket);
        departures->ticket = NULL;
    } else if (clock_now_ms() >= departures->due_ms) {
        struct fault fault;
        const struct admission_request request = {.kind = REQUEST_MODELS};
        departures->ticket = ticket_open(server->admission, &request, &fault);
        departures->due_ms = clock_now_ms() + CHECK_PERIOD_MS;
    }
    return false;
}

void departures_stop(struct departures *departures)
{
    ticket_close(departures->ticket);
    if (departures->check && thread_join_within(departures->check->thread, STOP_WAIT_S))
        free_check(departures->check);
    *departures = (struct departures){0};
}
