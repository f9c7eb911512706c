/* One request's hold on a model, whichever kind of engine serves it: its ticket, how far it has
 * come, and why it failed. */
#ifndef SERVER_INFERENCE_MODEL_HOLD_H
#define SERVER_INFERENCE_MODEL_HOLD_H

#include "server/inference/live_config.h"
#include "server/inference/traffic.h"

enum stage {
    STAGE_TICKET,  /* waiting for room, or for the load */
    STAGE_ENGINE,  /* the engine has the request */
    STAGE_VERDICT, /* the engine dropped it, and admission may yet say why */
    STAGE_DONE,
    STAGE_FAILED,
    STAGE_ABANDONED, /* the client left */
};

struct model_hold {
    struct exchange *exchange;
    struct model_spec *spec; /* a reference of its own, or NULL */
    bool only_tokenizes;     /* so the weights need not be loaded */
    bool has_media;
    bool media_may_go;     /* none is in the newest user message */
    int64_t keep_alive_ms; /* as in struct admission_request */
    int32_t least_context; /* likewise */
    struct ticket *ticket;
    struct problem problem;
    enum stage stage;
    int64_t verdict_deadline_ms;
    int64_t first_output_ms; /* since the request arrived, or -1 */
    bool admitted, retried;
};

/* It counts as failed until model_hold_open. */
void model_hold_init(struct model_hold *hold, struct exchange *exchange);
/* Asks admission for `spec`. */
void model_hold_open(struct model_hold *hold);
bool model_hold_is_over(const struct model_hold *hold);

/* Reads the ticket, once its descriptor is readable. */
enum ticket_state model_hold_check(struct model_hold *hold);
void model_hold_note_output(struct model_hold *hold);
void model_hold_await_verdict(struct model_hold *hold);
/* Words the failure for which no verdict came. The caller then ends the hold. */
void model_hold_blame_engine(struct model_hold *hold);

/* Close the engine's stream or call before any of the following. */

/* The model is free from here on, however slowly the client reads. */
void model_hold_end(struct model_hold *hold, enum stage stage);
/* After TICKET_FAILED: ends the hold. But if its engine died with the request `unheard`, a fresh
 * one can still serve it, so the hold opens again, once, and this returns true. So it does, for
 * text alone, if media that may go have no room even after a wait. */
bool model_hold_fail_or_retry(struct model_hold *hold, bool unheard);
/* After the engine found the prompt too long: opens the hold again, for a shape with this context.
 * It is granted even if none has room. */
void model_hold_ask_for_context(struct model_hold *hold, int32_t least_context);
void model_hold_free(struct model_hold *hold);

/* What /metrics counts of it, once it has ended. Needs `spec`. */
struct traffic_run model_hold_traffic(const struct model_hold *hold);

#endif
