/* The texts from which on a call has begun, and can be nothing else. */
#include <string.h>

#include "server/chat/learn/learner.h"

/* Up to the first tag that no turn without calls has; or else all that comes before the name. */
static const char *trigger_of(struct learner *learner, const char *head, const char *plain)
{
    struct pieces *pool = learner->pool;
    const char *lead =
        piece_trim_start(piece_format(pool, "%s%s", learner->syntax->calls.section_open, head));
    lead = piece_span(pool, lead, lead + strcspn(lead, MARKER_NAME MARKER_SKIP));
    for (const char *at = lead; *at; at += piece_unit_bytes(at)) {
        const char *start = piece_span(pool, lead, at + piece_tag_bytes(at));
        if (piece_tag_bytes(at) && !strstr(plain, start))
            return start;
    }
    return strstr(plain, lead) ? "" : lead;
}

void learn_triggers(struct learner *learner)
{
    struct syntax *syntax = learner->syntax;
    const struct reasoning_format *reasoning = &syntax->reasoning;
    const char *plain =
        piece_format(learner->pool, "%s %s %s %s %s", learner->prompts[1], reasoning->open,
                     reasoning->close, reasoning->answer_open, learner->after_answer);
    for (size_t i = 0; i < FORMAT_HEADS_MAX && syntax->calls.heads[i] && !syntax->calls.unmarked;
         i++) {
        const char *trigger = trigger_of(learner, syntax->calls.heads[i], plain);
        if (*trigger && strlen(trigger) < TRIGGER_MAX_BYTES)
            syntax->triggers[syntax->trigger_count++] = learner_keep(learner, trigger);
    }
}
