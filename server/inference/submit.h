/* From a request to a running engine job, once its model is loaded. */
#ifndef SERVER_INFERENCE_SUBMIT_H
#define SERVER_INFERENCE_SUBMIT_H

#include "admission/admission.h"
#include "server/chat/reply/reply.h"
#include "server/inference/request.h"

/* Zero-initialise it. It must not move. */
struct submission {
    struct engine_stream *stream;
    struct reply_rules *rules; /* how to read the reply to a conversation; otherwise NULL */
    struct conversation conversation;
    struct buf template_file;
    cJSON *template_kwargs;
};

/* `ticket` is granted. Free the job in any case. */
int submission_start(struct submission *job, const struct inference *request,
                     const struct model_spec *spec, const struct ticket *ticket,
                     struct fault *fault);
/* Cancels it, if it still runs, and empties it. */
void submission_free(struct submission *job);

#endif
