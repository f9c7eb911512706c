/* The parts of a request that have no effect, so that its answer and the log can name them. */
#ifndef SERVER_INFERENCE_IGNORED_H
#define SERVER_INFERENCE_IGNORED_H

#include "base/json.h"
#include "server/http/exchange.h"

enum {
    IGNORED_WISHES_MAX = 16, /* above the count of fields that control thinking */
};

enum ability {
    ABILITY_REASONING = 1 << 0,
    ABILITY_EFFORTS = 1 << 1,
};

/* A field that has an effect only on some models. */
struct model_wish {
    char name[32];
    enum ability needs;
};

/* Zero-initialise it. */
struct ignored {
    char names[EXCHANGE_IGNORED_BYTES]; /* separated by commas, and safe in a header */
    char reason[160];                   /* "", or more for the log */
    struct model_wish wishes[IGNORED_WISHES_MAX];
    size_t wish_count;
};

/* These two mark the items themselves, so a note costs no memory and no search.
 * A parser has asked `object` for `member`. Either may be NULL. */
void ignored_note_read(const cJSON *object, const cJSON *member);
/* None of the members of `object` is to be named. */
void ignored_note_whole(const cJSON *object);
/* Adds the members that no parser has asked for, but for those that never change an answer. One
 * that several elements of an array have is named in the first. */
void ignored_add_unread(struct ignored *ignored, const cJSON *body);
void ignored_add(struct ignored *ignored, const char *name);
/* For a field that is read before the model is known. `parent` may be NULL. */
void ignored_note_wish(struct ignored *ignored, const char *parent, const char *name,
                       enum ability needs);
/* Adds the noted fields that need more than `abilities`, and forgets them all. */
void ignored_add_unmet(struct ignored *ignored, unsigned abilities);

/* Puts the names in the answer's header, and logs them unless the same line was logged lately.
 * `reason` may be NULL. */
void ignored_report(const struct ignored *ignored, struct exchange *exchange, const char *model,
                    const char *reason);

#endif
