#include <string.h>

#include "server/chat/learn/learner.h"

#define TYPED(key, type) "\"" key "\": {\"description\": \"d\", \"type\": \"" type "\""
#define TOOL(name, properties)                                                                     \
    "{\"type\": \"function\", \"function\": {\"name\": \"" name "\", \"description\": \"d\", "     \
    "\"parameters\": {\"type\": \"object\", \"required\": [], \"properties\": {" properties "}}}}"
#define STRINGS TYPED(PROBE_KEY, "string") "}, " TYPED(PROBE_OTHER_KEY, "string") "}"
#define LIST TYPED("Zqa", "array") ", \"items\": {\"type\": \"string\"}}, "
#define SCALARS                                                                                    \
    TYPED("Zqb", "boolean") "}, " TYPED("Zqd", "number") "}, " TYPED("Zqn", "integer") "}, "
#define INNER                                                                                      \
    TYPED("Zqp", "array") ", \"items\": {\"type\": \"integer\"}}, " TYPED("Zqq", "string") "}"
#define OBJECT TYPED("Zqo", "object") ", \"properties\": {" INNER "}}, "

static const char probe_tools[] =
    "[" TOOL(PROBE_TOOL, LIST SCALARS OBJECT STRINGS) ", " TOOL(PROBE_OTHER_TOOL, STRINGS) "]";

/* For templates that cannot list a list or an object. */
static const char plain_tools[] =
    "[" TOOL(PROBE_TOOL, STRINGS) ", " TOOL(PROBE_OTHER_TOOL, STRINGS) "]";

const char *learner_keep(struct learner *learner, const char *text)
{
    return syntax_text(learner->syntax, "%s", text);
}

/* Counting the calls by a digit that is in fact fixed reads back too, so that guess comes late. */
static bool understand_calls(struct learner *learner)
{
    for (learner->guesses = 0; learner->guesses < GUESS_LIMIT; learner->guesses++) {
        if (learn_calls(learner) && calls_read_back(learner))
            return true;
        syntax_clear_calls(learner->syntax);
    }
    return false;
}

static void settle_calls(struct learner *learner)
{
    struct syntax *syntax = learner->syntax;
    const struct probe call = {.calls = {{PROBE_TOOL, PROBE_PAIR}}};
    bool writes_calls = strstr(probe_render(learner, &call, CUE_NONE), PROBE_VALUE) != NULL;
    if (writes_calls ? understand_calls(learner)
                     : convention_calls(learner) || learn_calls_from_example(learner)) {
        syntax->why_no_calls = NULL;
        return;
    }
    syntax_clear_calls(syntax);
    if (writes_calls)
        syntax->why_no_calls =
            "its chat template writes tool calls in a way that roomd cannot read back";
    else if (probe_is_refused(learner, &call))
        syntax->why_no_calls = "its chat template fails on tool calls";
}

static void learn(struct learner *learner, const cJSON *plain)
{
    syntax_add_controls(learner->syntax, learner->subject->source);
    const cJSON *choices[] = {learner->tools, plain, NULL};
    for (size_t i = 0; i < COUNT_OF(choices) && !*learner->prompts[0]; i++) {
        learner->shown_tools = choices[i];
        learner->prompts[0] = probe_render(learner, NULL, CUE_PLAIN);
    }
    probe_find_epilogue(learner);
    learner->prompts[1] = probe_render(learner, NULL, CUE_THINKING);
    learn_reasoning(learner);
    settle_calls(learner);
    convention_habits(learner);
    learn_triggers(learner);
    syntax_prepare(learner->syntax);
}

struct syntax *syntax_learn(const struct subject *subject)
{
    struct pieces pool = {0};
    struct fault fault = {0};
    cJSON *tools = json_parse(probe_tools, strlen(probe_tools), &fault);
    cJSON *plain = json_parse(plain_tools, strlen(plain_tools), &fault);
    struct syntax *syntax = tools && plain ? syntax_create() : NULL;
    if (syntax)
        learn(&(struct learner){.subject = subject,
                                .syntax = syntax,
                                .pool = &pool,
                                .tools = tools,
                                .prompts = {"", ""},
                                .epilogue = "",
                                .after_answer = ""},
              plain);
    bool failed = !syntax || pool.failed || syntax->out_of_memory;
    cJSON_Delete(tools);
    cJSON_Delete(plain);
    arena_free(&pool.arena);
    if (!failed)
        return syntax;
    syntax_free(syntax);
    return NULL;
}
