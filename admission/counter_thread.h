/* Fills in samples on a thread of its own: reading a GPU process's accounts can block. */
#ifndef ADMISSION_COUNTER_THREAD_H
#define ADMISSION_COUNTER_THREAD_H

#include "admission/core/core.h"
#include "admission/mailbox.h"

struct sampler;

/* Binds the counters to the device, and takes a first reading. Borrows `mailbox`. */
struct sampler *sampler_start(const struct config *config, const struct engine_device *device,
                              const struct mailbox *mailbox, struct readings *out_first,
                              struct fault *fault);
/* With no sample under way. Accepts NULL. */
void sampler_stop(struct sampler *sampler);
const struct counted_gpu *sampler_gpu(const struct sampler *sampler);

/* `sample` is the sampler's until it sends MESSAGE_SAMPLED. */
void sampler_take(struct sampler *sampler, struct sample *sample);

#endif
