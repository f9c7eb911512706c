/* Lets a thread make one long call into libllama between the engine's steps. Only one of the two is
 * in libllama or the cache at a time. */
#ifndef ENGINE_WORKER_LLAMA_TURNS_H
#define ENGINE_WORKER_LLAMA_TURNS_H

#include <stdbool.h>
#include <stdint.h>

struct context_turns;

/* For the engine thread. `work` starts without the turn. NULL if no thread can be made. */
struct context_turns *turns_start(const char *name, void (*work)(void *data), void *data);
/* Lends the turn for about that long, if it is wanted now. Returns whether `work` has ended. */
bool turns_lend(struct context_turns *turns, int32_t turn_ms);
/* Lends the turn until `work` ends, and frees `turns`. */
void turns_finish(struct context_turns *turns);

/* For `work`; on any other thread they do nothing. */
void turns_take(void);
bool turns_is_time_up(void);
/* If the time is up, lets the engine make a step. */
void turns_offer(void);
void turns_give_back(void);

#endif
