/* The step of a model that generates: one batch of the running sequences' tokens, and then their
 * next tokens. */
#ifndef ENGINE_WORKER_GENERATE_GENERATOR_H
#define ENGINE_WORKER_GENERATE_GENERATOR_H

#include "engine/worker/jobs/job.h"
#include "engine/worker/jobs/serve_setup.h"

struct generator;

/* Borrows its arguments. Warms the model up. */
struct generator *generator_create(const struct serve_setup *setup, const struct job_rules *rules,
                                   struct fault *fault);
/* Closes its jobs. */
void generator_free(struct generator *generator);

/* Takes over the jobs of `arrived`. */
enum step_result generator_step(struct generator *generator, struct job_list *arrived,
                                struct fault *fault);
/* Frees its checkpoints. */
void generator_shed(struct generator *generator);
/* As saver_save_all. */
void generator_save(struct generator *generator, bool flush, void (*announce)(void));

#endif
