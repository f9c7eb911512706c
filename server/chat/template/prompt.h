/* Turns a conversation into a model's prompt, through its Jinja template. */
#ifndef SERVER_CHAT_TEMPLATE_PROMPT_H
#define SERVER_CHAT_TEMPLATE_PROMPT_H

#include "base/fault.h"
#include "base/text.h"
#include "server/chat/jinja/jinja.h"
#include "server/chat/template/conversation.h"

struct prompt_template {
    const char *source; /* "" for a model without one, which gets ChatML */
    const char *bos_token, *eos_token;
    struct jinja_watch watch; /* can end a render with FAULT_CANCELLED */
};

struct prompt {
    char *text;
    size_t text_bytes;
    struct text_span *literals; /* the parts of `text` that came from the client */
    size_t literal_count;
};

/* The Jinja text that a prompt_template's `source` stands for. */
const char *prompt_source(const char *source);

/* Thread-safe. Reshapes roles and fields that the template would refuse or drop. FAULT_INVALID
 * says what the template raised, or names the construct or limit. Free *out only on success. */
int prompt_render(const struct prompt_template *template, const struct conversation *conversation,
                  struct prompt *out, struct fault *fault);
void prompt_free(struct prompt *prompt);

#endif
