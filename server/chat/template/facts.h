/* What has been learnt from a template, in short. Thread-safe. */
#ifndef SERVER_CHAT_TEMPLATE_FACTS_H
#define SERVER_CHAT_TEMPLATE_FACTS_H

#include "server/chat/template/controls.h"

/* Plain data. A text is "" where there is nothing to say. */
struct template_facts {
    const char *flaw; /* NULL, or a static clause that says why this is no chat template */
    char error[160];  /* why it cannot be parsed; the rest is then empty */

    char calls[16], why_no_calls[160]; /* as in struct syntax_summary */
    bool parallel_calls;
    bool reasons;
    char thinking_switch[CONTROL_NAME_BYTES];
    unsigned efforts;
};

/* `source` is as in struct prompt_template. Fails only when memory runs out. */
int template_facts_get(const char *source, struct template_facts *out, struct fault *fault);

/* Whether its calls are understood once it is given `kwargs`, which may choose their syntax; -1
 * when memory runs out. */
int template_reads_calls_with(const char *source, const cJSON *kwargs, struct fault *fault);

#endif
