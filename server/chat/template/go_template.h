/* Restates an Ollama TEMPLATE, which is in Go's template language, in Jinja. It is for models whose
 * GGUF has no chat template, and gives the template neither tools nor a suffix. */
#ifndef SERVER_CHAT_TEMPLATE_GO_TEMPLATE_H
#define SERVER_CHAT_TEMPLATE_GO_TEMPLATE_H

#include "base/buf.h"
#include "base/fault.h"

/* Appends the Jinja. A function that it does not know fails only the render that reaches it.
 * FAULT_INVALID names the construct at fault; or FAULT_NO_MEMORY. */
int go_template_translate(const char *source, struct buf *out, struct fault *fault);

#endif
