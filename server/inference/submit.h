/* From a request to an engine's job. All that can be refused without the model is refused while it
 * is prepared, which comes before admission. */
#ifndef SERVER_INFERENCE_SUBMIT_H
#define SERVER_INFERENCE_SUBMIT_H

#include "admission/catalog/catalog.h"
#include "server/chat/reply/reply.h"
#include "server/chat/template/prompt.h"
#include "server/inference/request.h"

/* Zero-initialise it. It must not move. */
struct submission {
    struct jinja_watch watch; /* may be set before it is prepared */
    struct engine_stream *stream;
    struct reply_rules *rules; /* how to read the reply to a conversation; otherwise NULL */
    struct engine_job work;
    struct conversation conversation;
    cJSON *template_kwargs;
    struct prompt prompt;
    struct engine_prompt rendered; /* a view of `prompt` */
};

/* Checks the request against the model's facts, renders its conversation and compiles its grammar.
 * Borrows the request, and adds to what it ignores. Free the job in any case. */
int submission_prepare(struct submission *job, struct inference *request,
                       const struct model_spec *spec, struct fault *fault);
/* The memory of its prompt and grammar. */
size_t submission_size_bytes(const struct submission *job);

/* May be called again after submission_hang_up, until submission_accepted. */
int submission_start(struct submission *job, struct engine *engine, struct fault *fault);
/* An engine has taken the prompt, so this frees it. */
void submission_accepted(struct submission *job);
/* Cancels it, if it still runs. */
void submission_hang_up(struct submission *job);
void submission_free(struct submission *job);

#endif
