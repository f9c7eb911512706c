/* A checked and tokenized job. It owns all that it points to. */
#ifndef ENGINE_WORKER_JOBS_JOB_H
#define ENGINE_WORKER_JOBS_JOB_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "engine/grammar/program.h"
#include "engine/protocol/job_check.h"
#include "engine/worker/jobs/event_writer.h"
#include "engine/worker/jobs/prompt_media.h"
#include "engine/worker/sample/dry.h"
#include "engine/worker/text/reasoning.h"
#include "engine/worker/text/substring.h"
#include "engine/worker/text/token_run.h"
#include "engine/worker/text/vocab.h"

enum {
    JOB_TOKENS_MAX = 2 << 20, /* of all its prompts */
};

/* What jobs are checked against. */
struct job_rules {
    const struct llama_model *model;
    const struct vocab *vocab;
    struct job_target target;
    int32_t sequence_tokens;
    struct sampling sampling;
    struct media_rules media;
};

struct job_prompt {
    struct token_run run; /* a view of the job's tokens; one that is echoed has no media */
    bool from_text;
    bool opened; /* its first token was not in the text */
};

struct job {
    TAILQ_ENTRY(job) link;
    struct outbox *outbox;
    const atomic_bool *stopping;   /* the whole loop's */
    _Atomic int64_t *queued_bytes; /* the total that charged_bytes is part of */
    int64_t charged_bytes;
    bool failed;

    struct buf tokens;
    struct buf places;          /* of a conversation's tokens in its text */
    struct job_prompt *prompts; /* to rerank, each is the query with one document */
    struct prompt_media media;  /* of the first */
    int32_t prompt_count;
    int64_t token_count;
    bool lists_tokens;
    bool fills_gap, prompt_was_cut;

    int32_t choices, max_tokens, top_logprobs;
    struct sampling sampling;
    struct dry_breakers breakers;
    uint64_t seed;
    enum engine_speaker last_speaker;
    int32_t task_end; /* in tokens, as in struct resume_start */
    bool ignore_eos, show_control, echo, scores_draw;
    struct engine_bias *biases; /* with the bans that ignore_eos and the model imply */
    size_t bias_count;
    struct substring stops[ENGINE_STOPS_MAX];
    size_t stop_count;
    int32_t least_indent, line_limit_ms;
    struct grammar_program *grammar; /* or NULL */
    struct substring grammar_after;
    struct reasoning_marks reasoning;

    int32_t begun, finished, retired; /* results; kept by the loop that runs the job */
};

TAILQ_HEAD(job_list, job);

/* What became of one step of the loop that runs jobs. */
enum step_result {
    STEP_WORKED,
    STEP_BLOCKED, /* every job waits for its reader */
    STEP_IDLE,
    STEP_FAILED, /* the engine cannot go on */
};

/* Checks `request` and fills the job from it. After FAULT_TOO_LONG, token_count is that of the
 * prompt at fault. */
int job_prepare(struct job *job, const struct engine_job *request, const struct job_rules *rules,
                struct fault *fault);

/* An editor's completion, as opposed to its request for no tokens, which warms the cache. */
static inline bool job_is_autocomplete(const struct job *job)
{
    return job->fills_gap && job->max_tokens > 0;
}

/* Sets its share of the ceiling on queued jobs. */
void job_charge(struct job *job, int64_t size_bytes);
/* Failed, or cancelled: no more work is wanted. */
bool job_is_over(const struct job *job);
void job_fail(struct job *job, const struct fault *fault);
/* Sends DONE if every result is finished, and frees the job. */
void job_close(struct job *job);

#endif
