/* What a template cannot take as clients send it, found by trying it on small conversations. */
#ifndef SERVER_CHAT_TEMPLATE_QUIRKS_H
#define SERVER_CHAT_TEMPLATE_QUIRKS_H

#include "server/chat/jinja/jinja.h"

/* A set of these is an `unsigned`; each names the remedy. */
enum quirk {
    QUIRK_TYPED_PARTS = 1 << 0,         /* content is [{"type": "text", "text"}] */
    QUIRK_EMPTY_TOOLS = 1 << 1,         /* no tools is [], not none */
    QUIRK_FUNCTIONS_TEXT = 1 << 2,      /* `functions` and `datetime` are set */
    QUIRK_SYSTEM_AS_USER = 1 << 3,      /* every system message */
    QUIRK_SYSTEM_FADES = 1 << 4,        /* the same, unless the user is sure to speak last */
    QUIRK_LATE_SYSTEM_AS_USER = 1 << 5, /* those after the conversation's start */
    QUIRK_MERGE_USERS = 1 << 6,         /* user messages in a row become one */
    QUIRK_USER_FIRST = 1 << 7,          /* an empty user message opens if need be */
    QUIRK_USER_LAST = 1 << 8,           /* and one follows a last assistant message */
    QUIRK_ANSWER_RESULTS = 1 << 9,      /* an empty assistant message parts results from a user */
    QUIRK_CALLS_AS_TEXT = 1 << 10,      /* and their results too */
    QUIRK_STRING_ARGUMENTS = 1 << 11,
    QUIRK_SHORT_IDS = 1 << 12,         /* nine letters and digits */
    QUIRK_NULL_CONTENT = 1 << 13,      /* in a message with calls */
    QUIRK_SINGLE_CALLS = 1 << 14,      /* each call is a message, followed by its result */
    QUIRK_THINKING_FIELD = 1 << 15,    /* `reasoning_content` is named `thinking` */
    QUIRK_REASONING_FIELD = 1 << 16,   /* or `reasoning` */
    QUIRK_TEXT_AS_REASONING = 1 << 17, /* where a message with calls has both */
    QUIRK_FULL_TOOLS = 1 << 18,        /* a tool always has a description and parameters */
    QUIRK_TOOLS_AS_TEXT = 1 << 19,     /* listed in the system message */
    QUIRK_THINKING_PART = 1 << 20,     /* reasoning is a typed part of the content */
    QUIRK_ALWAYS_REASONING = 1 << 21,  /* an assistant's message has it, if only as "" */
    QUIRK_FILL_EMPTY = 1 << 22,        /* a message with no text and no calls gets a space */
    QUIRK_NOTES_IN_RESULTS = 1 << 23,  /* a note after results joins the last, as no user's turn */
    /* Never found ahead: only tried when a real conversation is refused. */
    QUIRK_FULL_PARAMETERS = 1 << 24, /* a parameter always has a description */
    QUIRK_BREAK_TAGS = 1 << 25,      /* "<|" in an assistant's text gets a zero-width space */
};

/* Fails only when memory runs out. */
int quirks_find(const struct jinja_template *template, unsigned *out, struct fault *fault);

#endif
