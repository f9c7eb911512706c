/* From a ticket to an HTTP answer. */
#ifndef SERVER_INFERENCE_TICKET_WAIT_H
#define SERVER_INFERENCE_TICKET_WAIT_H

#include "server/inference/live_config.h"

/* As ticket_state, and notes in the request's record what it waits for. */
enum ticket_state follow_ticket(const struct exchange *exchange, struct ticket *ticket);
/* Returns DONE or FAILED, or another state if the client left first. */
enum ticket_state await_ticket(struct exchange *exchange, struct ticket *ticket);

/* Returns the ticket for `request` once it is done, for the caller to answer and close. NULL if the
 * client has left or has been sent the error. */
struct ticket *finish_ticket(struct exchange *exchange, const struct admission_request *request);
/* Waits for admission's answer to `request`, and sends it with `status` or as an error. */
void answer_ticket(struct exchange *exchange, const struct admission_request *request,
                   unsigned status);
/* The same, but `send` answers for a ticket that is done. */
void answer_ticket_with(struct exchange *exchange, const struct admission_request *request,
                        unsigned status,
                        void (*send)(struct exchange *, unsigned, struct ticket *));

/* Fills an empty `problem` from a failed ticket. */
void explain_ticket(const struct ticket *ticket, struct problem *problem);

#endif
