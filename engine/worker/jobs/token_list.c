#include "engine/worker/jobs/token_list.h"

#include <math.h>
#include <poll.h>

enum {
    EVENT_TOKENS = 512,
    RETRY_MS = 1,
};

void token_list_send(struct job *job, const struct vocab *vocab)
{
    const llama_token *tokens = (const llama_token *)(const void *)job->tokens.data;
    size_t count = job->tokens.size_bytes / sizeof *tokens;
    struct engine_logprob entries[EVENT_TOKENS];
    for (size_t first = 0; first < count && !job_is_over(job); first += EVENT_TOKENS) {
        size_t taken = MIN(count - first, (size_t)EVENT_TOKENS);
        for (size_t i = 0; i < taken; i++) {
            struct token_piece piece = vocab_piece(vocab, tokens[first + i], true);
            entries[i] = (struct engine_logprob){
                .chosen = {piece.bytes, piece.size_bytes, NAN, tokens[first + i]}};
        }
        outbox_send(job->outbox, &(struct engine_event){.kind = ENGINE_EVENT_TEXT,
                                                        .text = {"", 0, entries, taken, 0}});
        while (outbox_is_full(job->outbox) && !job_is_over(job))
            poll(NULL, 0, RETRY_MS);
    }
}
