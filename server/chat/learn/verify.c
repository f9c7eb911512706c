/* Reads rendered calls back with what was learnt. */
#include <string.h>

#include "server/chat/learn/learner.h"
#include "server/chat/syntax/reader.h"

/* Every type but null, which some templates leave out, and text that needs escapes anywhere. */
static const char varied[] =
    "{\"Zqa\": [\"x, y\", \"z\"], \"Zqb\": true, \"Zqd\": -2.5, \"" PROBE_KEY
    "\": \"a \\\"b\\\" \\\\n 'c' <d> & \xC3\xA9\\n\\t{e}\", \"" PROBE_OTHER_KEY
    "\": \"42\", \"Zqn\": 57, \"Zqo\": {\"Zqp\": [44, 55], \"Zqq\": \"f\"}}";

struct read_back {
    struct buf names[PROBE_CALLS_MAX], arguments[PROBE_CALLS_MAX];
    size_t count;
    bool stray;
};

static void note_part(void *owner, enum reply_part part, const char *text, size_t size_bytes)
{
    struct read_back *read = owner;
    if (part == REPLY_CALL_NAME && read->count < PROBE_CALLS_MAX)
        buf_add(&read->names[read->count++], text, size_bytes);
    else if (part == REPLY_CALL_ARGUMENTS && read->count > 0)
        buf_add(&read->arguments[read->count - 1], text, size_bytes);
    else
        read->stray = true;
}

static bool same_json(struct learner *learner, const char *a, const char *b)
{
    struct fault fault = {0};
    cJSON *first = json_parse(a, strlen(a), &fault);
    cJSON *second = first ? json_parse(b, strlen(b), &fault) : NULL;
    learner->pool->failed |= fault.kind == FAULT_NO_MEMORY;
    bool same = second && cJSON_Compare(first, second, true);
    cJSON_Delete(first);
    cJSON_Delete(second);
    return same;
}

static bool reads_back(struct learner *learner, const struct probe *probe)
{
    const char *turn = probe_turn(learner, probe_render(learner, probe, CUE_NONE));
    struct reading reading = {.syntax = learner->syntax,
                              .reasoning = &learner->syntax->reasoning,
                              .tools = learner->tools};
    struct read_back read = {0};
    struct reply_parser *parser = reply_parser_open(&reading, note_part, &read);
    learner->pool->failed |= !parser || reply_parser_feed(parser, turn, strlen(turn)) < 0 ||
                             reply_parser_finish(parser, false) < 0;
    reply_parser_free(parser);
    bool exact = !read.stray;
    for (size_t i = 0; i < PROBE_CALLS_MAX; i++) {
        const char *name = probe->calls[i].name;
        exact =
            exact && strcmp(buf_text(&read.names[i]), name ? name : "") == 0 &&
            (!name || same_json(learner, buf_text(&read.arguments[i]), probe->calls[i].arguments));
        learner->pool->failed |= read.names[i].failed || read.arguments[i].failed;
        buf_free(&read.names[i]);
        buf_free(&read.arguments[i]);
    }
    return exact;
}

bool calls_read_back(struct learner *learner)
{
    struct probe several = {
        .calls = {{PROBE_OTHER_TOOL, "{}"}, {PROBE_TOOL, varied}, {PROBE_OTHER_TOOL, PROBE_PAIR}}};
    /* Some templates end the turn after a second call. */
    if (probe_ends_turn(learner, probe_turn(learner, probe_render(learner, &several, CUE_NONE))))
        several.calls[2].name = NULL;
    syntax_prepare(learner->syntax);
    return reads_back(learner, &(struct probe){.calls = {{PROBE_TOOL, varied}}}) &&
           reads_back(learner, &(struct probe){.calls = {{PROBE_OTHER_TOOL, "{}"}}}) &&
           (learner->syntax->calls.single || reads_back(learner, &several));
}
