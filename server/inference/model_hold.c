#include "server/inference/model_hold.h"

#include "base/clock.h"
#include "server/inference/ticket_wait.h"

enum {
    VERDICT_WAIT_MS = 10000
};

void claim_init(struct claim *claim, struct exchange *exchange)
{
    *claim = (struct claim){.exchange = exchange, .stage = STAGE_FAILED, .first_output_ms = -1};
}

void claim_open(struct claim *claim)
{
    struct admission_request use = {.kind = REQUEST_USE, .spec = claim->spec};
    claim->ticket = ticket_open(claim->exchange->admission, &use, &claim->problem.fault);
    claim->stage = claim->ticket ? STAGE_TICKET : STAGE_FAILED;
}

bool claim_is_over(const struct claim *claim)
{
    return claim->stage >= STAGE_DONE;
}

enum ticket_state claim_check(struct claim *claim)
{
    enum ticket_state state = ticket_state(claim->ticket);
    claim->admitted |= state != TICKET_WAITING && state != TICKET_FAILED;
    return state;
}

void claim_note_output(struct claim *claim)
{
    if (claim->first_output_ms < 0)
        claim->first_output_ms = clock_now_ms() - claim->exchange->started_ms;
}

void claim_await_verdict(struct claim *claim)
{
    claim->stage = STAGE_VERDICT;
    claim->verdict_deadline_ms = clock_now_ms() + VERDICT_WAIT_MS;
}

void claim_blame_engine(struct claim *claim)
{
    fault_set(&claim->problem.fault, FAULT_ENGINE, "the engine of '%s' dropped the request",
              claim->spec->id);
}

void claim_end(struct claim *claim, enum stage stage)
{
    ticket_close(claim->ticket);
    claim->ticket = NULL;
    claim->stage = stage;
}

bool claim_fail_or_retry(struct claim *claim, bool unheard)
{
    bool was_granted = ticket_engine(claim->ticket) != NULL;
    problem_clear(&claim->problem);
    explain_ticket(claim->ticket, &claim->problem);
    claim_end(claim, STAGE_FAILED);
    if (!was_granted || !unheard || claim->retried || claim->problem.fault.kind != FAULT_ENGINE)
        return false;
    claim->retried = true;
    problem_clear(&claim->problem);
    claim_open(claim);
    return true;
}

void claim_free(struct claim *claim)
{
    ticket_close(claim->ticket);
    problem_clear(&claim->problem);
    model_spec_unref(claim->spec);
}

struct traffic_run claim_traffic(const struct claim *claim)
{
    enum traffic_outcome cut_short =
        claim->stage == STAGE_FAILED ? TRAFFIC_FAILED : TRAFFIC_CANCELLED;
    return (struct traffic_run){
        .model = claim->spec->id,
        .outcome = claim->stage == STAGE_DONE ? TRAFFIC_DONE : cut_short,
        .first_token_ms = claim->first_output_ms,
        .duration_ms = clock_now_ms() - claim->exchange->started_ms,
    };
}
