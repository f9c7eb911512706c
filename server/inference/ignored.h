/* The parts of a request that have no effect, so that its answer and the log can name them. */
#ifndef SERVER_INFERENCE_IGNORED_H
#define SERVER_INFERENCE_IGNORED_H

#include "base/json.h"
#include "server/http/exchange.h"

enum {
    IGNORED_NOTES_MAX = 192 /* above the count of fields that any route knows */
};

struct item_set {
    const cJSON *items[IGNORED_NOTES_MAX];
    size_t count;
};

/* Zero-initialise it. */
struct ignored {
    struct item_set opened, read; /* objects that were asked for a member, and the members found */
    char names[EXCHANGE_IGNORED_BYTES]; /* separated by commas, and safe in a header */
    char reason[160];                   /* "", or more for the log */
};

/* A parser has asked `object` for `member`, which is NULL if it is absent. */
void ignored_note_read(struct ignored *ignored, const cJSON *object, const cJSON *member);
/* Adds the members that no parser has asked for, but for those that never change an answer. */
void ignored_add_unread(struct ignored *ignored, const cJSON *body);
void ignored_add(struct ignored *ignored, const char *name);

/* Puts the names in the answer's header, and logs them unless the same line was logged lately.
 * `reason` may be NULL. */
void ignored_report(const struct ignored *ignored, struct exchange *exchange, const char *model,
                    const char *reason);

#endif
