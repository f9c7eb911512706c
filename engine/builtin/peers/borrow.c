#include "engine/builtin/peers/borrow.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "engine/builtin/peers/loan.h"

enum {
    RENEWALS_PER_TTL = 4,
    RENEWAL_GAP_MAX_MS = 2000, /* so that an idle model soon learns of a lost peer */
    /* A peer may not yet know that its RPC server has died. */
    BLAME_ROUNDS = 10,
    BLAME_GAP_US = 100000,
};

struct borrowing {
    const struct engine_peering *peering;
    struct loan loans[ENGINE_PEERS_MAX];
    size_t count;
    int64_t due_ms;
    bool grown;
};

static int renew_all(struct borrowing *borrowing, int64_t patience_ms,
                     struct engine_failure *failure)
{
    borrowing->due_ms =
        clock_now_ms() + MIN(borrowing->peering->timeout_ms / RENEWALS_PER_TTL, RENEWAL_GAP_MAX_MS);
    for (size_t i = 0; i < borrowing->count; i++)
        if (*borrowing->loans[i].path && loan_renew(&borrowing->loans[i], patience_ms, failure) < 0)
            return -1;
    return 0;
}

int64_t borrow_due_ms(const struct borrowing *borrowing)
{
    return borrowing ? borrowing->due_ms : CLOCK_NEVER;
}

int borrow_renew(struct borrowing *borrowing, struct engine_failure *failure)
{
    if (!borrowing || clock_now_ms() < borrowing->due_ms)
        return 0;
    return renew_all(borrowing, borrowing->peering->timeout_ms, failure);
}

int borrow_open(const struct engine_launch *launch, const atomic_bool *cancel,
                struct borrowing **out, struct engine_split *out_split,
                struct engine_failure *failure)
{
    if (!launch->peering.urls)
        return 0;
    struct borrowing *borrowing = *out = calloc(1, sizeof *borrowing);
    if (!borrowing)
        return fault_no_memory(&failure->fault);
    const struct engine_peering *peering = borrowing->peering = &launch->peering;
    int64_t taken_bytes = peering->room.taken_bytes;
    while (borrowing->count < ENGINE_PEERS_MAX && peering->urls[borrowing->count]) {
        struct loan *loan = &borrowing->loans[borrowing->count];
        *loan = (struct loan){
            .url = peering->urls[borrowing->count++], .model = launch->name, .peering = peering};
        if (loan_inquire(loan, cancel, failure) < 0)
            return -1;
        taken_bytes += loan->peer.room.taken_bytes;
    }
    *out_split = (struct engine_split){.room = peering->room, .peer_count = borrowing->count};
    for (size_t i = 0; i < borrowing->count; i++) {
        struct loan *loan = &borrowing->loans[i];
        if (borrow_renew(borrowing, failure) < 0 || loan_take(loan, failure) < 0)
            return -1;
        loan->elsewhere_bytes = taken_bytes - loan->peer.room.taken_bytes;
        out_split->peers[i] = loan->peer;
    }
    return 0;
}

static bool is_short(const struct borrowing *borrowing, const struct engine_plan *plan, size_t peer)
{
    return room_over_bytes(borrowing->loans[peer].peer.room, plan->steps[0].shares[peer].total) > 0;
}

int borrow_grow(struct borrowing *borrowing, const struct engine_plan *plan, bool must,
                struct engine_failure *failure)
{
    if (!borrowing || borrowing->grown ||
        (!must && room_over_bytes(borrowing->peering->room, plan->steps[0].total) > 0))
        return 0;
    /* A peer that is likely to refuse is asked first, so that no other evicts for nothing. */
    for (int short_ones = 1; short_ones >= 0; short_ones--)
        for (size_t i = 0; i < borrowing->count; i++)
            if (is_short(borrowing, plan, i) == short_ones &&
                (borrow_renew(borrowing, failure) < 0 ||
                 loan_resize(&borrowing->loans[i], plan->steps[0].shares[i].total, failure) < 0))
                return -1;
    borrowing->grown = true;
    return 0;
}

void borrow_loaded(struct borrowing *borrowing, const struct engine_plan *plan)
{
    for (size_t i = 0; borrowing && i < borrowing->count; i++) {
        const struct engine_share *share = &plan->steps[0].shares[i];
        if (borrowing->loans[i].peer.on_gpu)
            borrowing->loans[i].held_device_bytes = share->stored_bytes + share->compute_bytes;
        borrowing->due_ms = 0;
    }
}

static void blame_refusal(const struct borrowing *borrowing, const struct log_clues *clues,
                          struct engine_failure *failure)
{
    for (size_t i = 0; i < borrowing->count; i++) {
        char buffer_type[RPC_ENDPOINT_BYTES + 2];
        (void)snprintf(buffer_type, sizeof buffer_type, "[%s]", borrowing->loans[i].peer.endpoint);
        if (strstr(clues->refusal, buffer_type))
            loan_blame_allocator(&borrowing->loans[i], failure);
    }
}

void borrow_blame(struct borrowing *borrowing, const struct log_clues *clues,
                  struct engine_failure *failure)
{
    if (!borrowing || failure->peer || failure->killed)
        return;
    if (failure->fault.kind == FAULT_NO_ROOM) {
        blame_refusal(borrowing, clues, failure);
        return;
    }
    const char *message = failure->fault.message;
    bool link_broke =
        strstr(message, "RPC server") || strstr(message, "ggml-rpc") || strstr(message, "SIGPIPE");
    if (renew_all(borrowing, 0, failure) < 0 || !link_broke)
        return;
    for (int round = 0; round < BLAME_ROUNDS; round++) {
        usleep(BLAME_GAP_US);
        if (renew_all(borrowing, 0, failure) < 0)
            return;
    }
    struct buf peers = {0};
    for (size_t i = 0; i < borrowing->count; i++)
        buf_printf(&peers, "%s%s (%s)", i ? " or " : "", borrowing->loans[i].url,
                   borrowing->loans[i].peer.endpoint);
    fault_set(&failure->fault, FAULT_ENGINE, "the RPC link to peer %s failed: %s", buf_text(&peers),
              failure->fault.message);
    buf_free(&peers);
}

void borrow_close(struct borrowing **borrowing)
{
    for (size_t i = 0; *borrowing && i < (*borrowing)->count; i++)
        loan_close(&(*borrowing)->loans[i]);
    free(*borrowing);
    *borrowing = NULL;
}
