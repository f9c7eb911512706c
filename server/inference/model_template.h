/* A model's chat template: the file that its settings name, or else the one in its GGUF. */
#ifndef SERVER_INFERENCE_MODEL_TEMPLATE_H
#define SERVER_INFERENCE_MODEL_TEMPLATE_H

#include "admission/catalog/catalog.h"
#include "server/chat/template/facts.h"

/* Appends the template to `source`. FAULT_BAD_FILE names a file that holds something else. */
int model_template_read(const struct model_spec *spec, bool with_tools, struct buf *source,
                        struct template_facts *facts, struct fault *fault);

/* What was learnt from it, for /v1/models. NULL for a model that takes no chats, or whose external
 * engine renders them. */
cJSON *model_template_describe(const struct model_spec *spec);

/* Fails on the first `chat_template` file that cannot serve. */
int model_templates_check(const struct config *config, struct fault *fault);
/* Only logs it, since the other models can serve and the file is read again for each request. */
void model_templates_warn(const struct config *config);

#endif
