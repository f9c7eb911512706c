/* A name is a profile: the settings that it gives each request, and that no engine depends on. */
#ifndef SERVER_INFERENCE_PROFILE_H
#define SERVER_INFERENCE_PROFILE_H

#include "admission/catalog/catalog.h"
#include "server/inference/request.h"

/* Fills in what the request leaves open. Call it once, before the prompt is rendered. The request
 * then borrows from `settings`. */
int profile_apply(const struct model_settings *settings, struct inference *request,
                  struct fault *fault);

#endif
