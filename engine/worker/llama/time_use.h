/* Where the engine thread's time goes. For that thread only. */
#ifndef ENGINE_WORKER_LLAMA_TIME_USE_H
#define ENGINE_WORKER_LLAMA_TIME_USE_H

enum time_use {
    TIME_USE_IDLE,
    /* Steps, by what they hold. A tail is a few tokens of a prompt, or of a wrong draft's repair.
     */
    TIME_USE_ANSWERS,
    TIME_USE_DRAFTED,
    TIME_USE_PROMPTS,
    TIME_USE_MIXED,
    TIME_USE_TAILS,
    /* Between steps. */
    TIME_USE_SAMPLING,
    TIME_USE_DRAFTING,
    TIME_USE_CHECKPOINTS,
    TIME_USE_REWINDS,
    TIME_USE_SAVES,
    TIME_USE_RESTORES,
    TIME_USE_SCHEDULING,
    TIME_USE_COUNT
};

/* From now on time counts as `use`. Returns what it counted as, for time_use_resume. */
enum time_use time_use_begin(enum time_use use);
void time_use_resume(enum time_use use);
/* Goes idle, and logs the time since it last did, if there was any. */
void time_use_report(void);

#endif
