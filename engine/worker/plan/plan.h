/* What a load will take: libllama's dry run, and what that run cannot see. */
#ifndef ENGINE_WORKER_PLAN_PLAN_H
#define ENGINE_WORKER_PLAN_PLAN_H

#include "engine/worker/llama/load.h"

/* The same inputs always give the same plan. `note_work` is called after each dry run. */
int plan_make(const struct load *load, void (*note_work)(void), struct engine_plan *out,
              struct fault *fault);

/* A ceiling for an engine that only plans. */
struct need plan_dry_run_need(enum engine_backend backend);

/* What an RPC server takes before it is given anything. */
struct need plan_lender_need(enum engine_backend backend);

/* A step's weights, kv and compute together. */
struct need plan_buffers(const struct engine_plan_step *step);

#endif
