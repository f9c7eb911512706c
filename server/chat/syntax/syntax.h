/* How a model writes its answers, as learnt once from its template. Never changes afterwards, so
 * threads may share it. */
#ifndef SERVER_CHAT_SYNTAX_SYNTAX_H
#define SERVER_CHAT_SYNTAX_SYNTAX_H

#include <stdbool.h>

struct syntax;

struct syntax_summary {
    /* The shape of a call's arguments: "json", "tagged", "quoted" or "python". NULL if the
     * template's calls are not understood, and then `why_no_calls` is a clause that says why. */
    const char *calls;
    const char *why_no_calls;
    bool parallel_calls;

    bool reasons; /* the template knows reasoning; otherwise the markers are the usual ones */
    const char *reasoning_open, *reasoning_close;
};

/* Its strings live as long as `syntax`. */
struct syntax_summary syntax_summarize(const struct syntax *syntax);

void syntax_free(struct syntax *syntax);

#endif
