/* Fills in samples on a thread of its own. Any read can block, so each source and each process has
 * a reader and a deadline: a sample always comes back, and says what was late. */
#ifndef ADMISSION_COUNTER_THREAD_H
#define ADMISSION_COUNTER_THREAD_H

#include "admission/core/core.h"
#include "admission/mailbox.h"

struct counter_thread;

/* Binds the counters to the device, and takes a first reading. Borrows `mailbox`. */
struct counter_thread *counter_thread_start(const struct config *config,
                                            const struct engine_device *device,
                                            const struct mailbox *mailbox,
                                            struct readings *out_first, struct fault *fault);
/* With no sample under way. What a blocked read still uses is not freed. Accepts NULL. */
void counter_thread_stop(struct counter_thread *counters);
const struct counted_gpu *counter_thread_gpu(const struct counter_thread *counters);

/* `sample` is the thread's until it sends MESSAGE_SAMPLED. */
void counter_thread_take(struct counter_thread *counters, struct sample *sample);
/* Call it just before the sample is used. If the daemon was stopped or starved for seconds since it
 * asked, this makes everything in it late. */
void counter_thread_check_age(const struct counter_thread *counters, struct sample *sample);

#endif
