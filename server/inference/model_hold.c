#include "server/inference/model_hold.h"

#include "base/clock.h"
#include "server/http/recording.h"
#include "server/inference/ticket_wait.h"

enum {
    VERDICT_WAIT_MS = 10000
};

void model_hold_init(struct model_hold *hold, struct exchange *exchange)
{
    *hold = (struct model_hold){.exchange = exchange, .stage = STAGE_FAILED, .first_output_ms = -1};
}

void model_hold_open(struct model_hold *hold)
{
    struct admission_request use = {.kind = hold->only_tokenizes ? REQUEST_TOKENIZE : REQUEST_USE,
                                    .spec = hold->spec,
                                    .keep_alive_ms = hold->keep_alive_ms,
                                    .least_context = hold->least_context,
                                    .needs_projector = hold->has_media && !hold->only_tokenizes};
    hold->ticket =
        ticket_open(exchange_setup(hold->exchange)->admission, &use, &hold->problem.fault);
    hold->stage = hold->ticket ? STAGE_TICKET : STAGE_FAILED;
    record_enter(hold->exchange->record, PHASE_ROOM);
}

bool model_hold_is_over(const struct model_hold *hold)
{
    return hold->stage >= STAGE_DONE;
}

enum ticket_state model_hold_check(struct model_hold *hold)
{
    enum ticket_state state = follow_ticket(hold->exchange, hold->ticket);
    hold->admitted |= state != TICKET_WAITING && state != TICKET_FAILED;
    return state;
}

void model_hold_note_output(struct model_hold *hold)
{
    if (hold->first_output_ms < 0)
        hold->first_output_ms = clock_now_ms() - hold->exchange->started_ms;
}

void model_hold_await_verdict(struct model_hold *hold)
{
    hold->stage = STAGE_VERDICT;
    hold->verdict_deadline_ms = clock_now_ms() + VERDICT_WAIT_MS;
}

void model_hold_blame_engine(struct model_hold *hold)
{
    fault_set(&hold->problem.fault, FAULT_ENGINE, "the engine of '%s' dropped the request",
              hold->spec->id);
}

void model_hold_end(struct model_hold *hold, enum stage stage)
{
    ticket_close(hold->ticket);
    hold->ticket = NULL;
    hold->stage = stage;
    record_enter(hold->exchange->record, PHASE_SENDING);
}

bool model_hold_fail_or_retry(struct model_hold *hold, bool unheard)
{
    bool was_granted = ticket_engine(hold->ticket) != NULL;
    problem_clear(&hold->problem);
    explain_ticket(hold->ticket, &hold->problem);
    model_hold_end(hold, STAGE_FAILED);
    enum fault_kind kind = hold->problem.fault.kind;
    if (kind == FAULT_NO_ROOM && !was_granted && hold->has_media && hold->media_may_go &&
        !hold->problem.retry_after_s)
        hold->has_media = false;
    else if (kind == FAULT_ENGINE && was_granted && unheard && !hold->retried)
        hold->retried = true;
    else
        return false;
    problem_clear(&hold->problem);
    model_hold_open(hold);
    return true;
}

void model_hold_ask_for_context(struct model_hold *hold, int32_t least_context)
{
    ticket_close(hold->ticket);
    hold->least_context = least_context;
    model_hold_open(hold);
}

void model_hold_free(struct model_hold *hold)
{
    ticket_close(hold->ticket);
    /* A stream that failed after its status line. */
    if (hold->stage == STAGE_FAILED && hold->problem.fault.kind != FAULT_NONE) {
        problem_classify(&hold->problem);
        recording_note_problem(hold->exchange, &hold->problem);
    }
    problem_clear(&hold->problem);
    model_spec_unref(hold->spec);
}

struct traffic_run model_hold_traffic(const struct model_hold *hold)
{
    enum traffic_outcome cut_short =
        hold->stage == STAGE_FAILED ? TRAFFIC_FAILED : TRAFFIC_CANCELLED;
    const struct record *record = hold->exchange->record;
    return (struct traffic_run){
        .model = hold->spec->id,
        .prompt_tokens = record->prompt_tokens,
        .cached_tokens = record->cached_tokens,
        .generated_tokens = record->generated_tokens,
        .slot_wait_ms = record->spent_us[PHASE_SLOT] ? record->spent_us[PHASE_SLOT] / 1000 : -1,
        .outcome = hold->stage == STAGE_DONE ? TRAFFIC_DONE : cut_short,
        .first_token_ms = hold->first_output_ms,
        .duration_ms = clock_now_ms() - hold->exchange->started_ms,
    };
}
