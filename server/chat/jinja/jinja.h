/* Jinja as Hugging Face configures it for chat templates. docs/chat.md lists what is covered
 * and states the limits. */
#ifndef SERVER_CHAT_JINJA_JINJA_H
#define SERVER_CHAT_JINJA_JINJA_H

#include "base/json.h"

/* Never changes once parsed, so threads may share it. */
struct jinja_template;

struct jinja_template *jinja_parse(const char *source, size_t size_bytes, struct fault *fault);
void jinja_free(struct jinja_template *template);

/* The caller frees both arrays. */
struct jinja_output {
    char *text;           /* NUL-terminated */
    uint8_t *from_client; /* 0 or 1 for each byte of `text` */
    size_t size_bytes;
};

/* `variables` is an object. Its strings and keys count as the client's text; a cJSON raw item is a
 * string that does not. Fails with FAULT_TOO_LARGE at a limit on work or size, and FAULT_INVALID
 * where Jinja raises.
 */
int jinja_render(const struct jinja_template *template, const cJSON *variables,
                 struct jinja_output *out, struct fault *fault);

/* Zero-initialised, it never cancels. */
struct jinja_watch {
    bool (*cancelled)(void *owner); /* asked every few milliseconds of work */
    void *owner;
};

/* The same, but FAULT_CANCELLED once `watch` says so. */
int jinja_render_watched(const struct jinja_template *template, const cJSON *variables,
                         struct jinja_watch watch, struct jinja_output *out, struct fault *fault);

#endif
