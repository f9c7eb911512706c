/* What the learner's parts share. */
#ifndef SERVER_CHAT_LEARN_LEARNER_H
#define SERVER_CHAT_LEARN_LEARNER_H

#include "server/chat/learn/learn.h"
#include "server/chat/learn/pieces.h"
#include "server/chat/syntax/description.h"

/* Words that no template has, in the places whose spelling is sought. The keys are in the
 * alphabet's order, since some templates sort them. */
#define PROBE_QUESTION "Zqu"
#define PROBE_ANSWER "Zqc"
#define PROBE_THOUGHT "Zqr"
#define PROBE_TOOL "Zqf"
#define PROBE_OTHER_TOOL "Zqg"
#define PROBE_KEY "Zqk"
#define PROBE_OTHER_KEY "Zql"
#define PROBE_VALUE "Zqv"
#define PROBE_OTHER_VALUE "Zqw"
#define PROBE_NUMBER "73519"
#define PROBE_PAIR                                                                                 \
    "{\"" PROBE_KEY "\": \"" PROBE_VALUE "\", \"" PROBE_OTHER_KEY "\": \"" PROBE_OTHER_VALUE "\"}"

enum {
    PROBE_CALLS_MAX = 3
};

/* An assistant's message. Any field may be NULL. */
struct probe {
    const char *thought, *content;
    struct {
        const char *name, *arguments;
    } calls[PROBE_CALLS_MAX];
};

/* What comparing texts leaves open. Each combination is tried until one reads back. */
enum guess {
    GUESS_RAW_STRINGS = 1 << 0, /* quoted strings have no escapes */
    GUESS_NUMBERED = 1 << 1,    /* a lone digit counts the calls */
    GUESS_NAME_IN_ID = 1 << 2,  /* only the call's id is written, and is to hold the name */
    GUESS_LIMIT = 1 << 3,
};

struct learner {
    const struct subject *subject;
    struct syntax *syntax;
    struct pieces *pool;
    const cJSON *tools;       /* as the reader knows them */
    const cJSON *shown_tools; /* as the template takes them, or NULL */
    unsigned guesses;

    /* From the question's end on, as are the probes. */
    const char *prompts[2];   /* plain, and with thinking */
    const char *epilogue;     /* instructions after the last message, left out of all of these */
    const char *after_answer; /* what ends a turn of text */
};

/* The rendering of a question and `probe`, or of the question alone with a cue, from the question's
 * end on. "" if the template refuses. */
const char *probe_render(struct learner *learner, const struct probe *probe, enum probe_cue cue);
bool probe_is_refused(struct learner *learner, const struct probe *probe);
/* What the template says before the question, with the tools. */
const char *probe_preamble(struct learner *learner);
/* What the model would have written of a rendered probe, less any empty reasoning. */
const char *probe_turn(struct learner *learner, const char *rendered);
/* Whether `text` holds the token that ends a turn. */
bool probe_ends_turn(struct learner *learner, const char *text);
/* Sets `epilogue`. */
void probe_find_epilogue(struct learner *learner);
/* After the markers of an answer without text, if `turn` starts with those. */
const char *probe_past_empty_answer(struct learner *learner, const char *turn);
/* The turn of a probe with calls from there on, with markers in place of their ids and numbers. */
const char *probe_calls(struct learner *learner, const struct probe *probe);

void learn_reasoning(struct learner *learner);

/* Each of these fills the syntax's `calls` for the present guesses, or returns false. */
bool learn_calls(struct learner *learner);
/* For a template that leaves calls to the messages' text, and only shows an example. */
bool learn_calls_from_example(struct learner *learner);

/* A call of PROBE_TOOL with PROBE_PAIR, split around its arguments. */
struct split_call {
    const char *before, *after;
};

/* Fills the style and what belongs to it. `turn` holds one such call. */
bool learn_arguments(struct learner *learner, const char *turn, struct split_call *out);

/* Whether calls with every type of value are read back exactly. */
bool calls_read_back(struct learner *learner);

/* What templates do not show. True if it knows this one's reasoning. */
bool convention_reasoning(struct learner *learner);
/* True if it knows the calls of this one, which renders none. */
bool convention_calls(struct learner *learner);
void convention_habits(struct learner *learner);

void learn_triggers(struct learner *learner);

/* A copy that lives as long as the syntax. */
const char *learner_keep(struct learner *learner, const char *text);

#endif
