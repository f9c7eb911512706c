/* One request's claim on a model, whichever kind of engine serves it: its ticket, how far it has
 * come, and why it failed. */
#ifndef SERVER_INFERENCE_MODEL_HOLD_H
#define SERVER_INFERENCE_MODEL_HOLD_H

#include "server/http/exchange.h"
#include "server/inference/traffic.h"

enum stage {
    STAGE_TICKET,  /* waiting for room, or for the load */
    STAGE_ENGINE,  /* the engine has the request */
    STAGE_VERDICT, /* the engine dropped it, and admission may yet say why */
    STAGE_DONE,
    STAGE_FAILED,
    STAGE_ABANDONED, /* the client left */
};

struct claim {
    struct exchange *exchange;
    struct model_spec *spec; /* a reference of its own, or NULL */
    struct ticket *ticket;
    struct problem problem;
    enum stage stage;
    int64_t verdict_deadline_ms;
    int64_t first_output_ms; /* since the request arrived, or -1 */
    bool admitted, retried;
};

/* It counts as failed until claim_open. */
void claim_init(struct claim *claim, struct exchange *exchange);
/* Asks admission for `spec`. */
void claim_open(struct claim *claim);
bool claim_is_over(const struct claim *claim);

/* Reads the ticket, once its descriptor is readable. */
enum ticket_state claim_check(struct claim *claim);
void claim_note_output(struct claim *claim);
void claim_await_verdict(struct claim *claim);
/* Words the failure for which no verdict came. The caller then ends the claim. */
void claim_blame_engine(struct claim *claim);

/* Close the engine's stream or call before any of the following. */

/* The model is free from here on, however slowly the client reads. */
void claim_end(struct claim *claim, enum stage stage);
/* After TICKET_FAILED: ends the claim. But if its engine died with the request `unheard`, a fresh
 * one can still serve it, so the claim opens again, once, and this returns true. */
bool claim_fail_or_retry(struct claim *claim, bool unheard);
void claim_free(struct claim *claim);

/* What /metrics counts of it, but for the tokens. Needs `spec`. */
struct traffic_run claim_traffic(const struct claim *claim);

#endif
