#include "server/chat/template/quirks.h"

#include <stdlib.h>
#include <string.h>

#include "server/chat/template/messages.h"
#include "server/chat/template/variables.h"

/* Trial conversations. Every "Zq<letter>" in the messages must reach the prompt. */
#define SAYS(role, text) "{\"role\":\"" role "\",\"content\":\"" text "\"}"
#define CALL(id, value)                                                                            \
    "{\"id\":\"call_0123456789" id                                                                 \
    "\",\"function\":{\"name\":\"find\",\"arguments\":\"{\\\"topic\\\":\\\"" value "\\\"}\"}}"
#define CALLS(fields, calls) "{\"role\":\"assistant\"," fields ",\"tool_calls\":[" calls "]}"
#define RESULT(id, text)                                                                           \
    "{\"role\":\"tool\",\"tool_call_id\":\"call_0123456789" id "\",\"content\":\"" text "\"}"
#define SYSTEM SAYS("system", "Zqs")
#define USER SAYS("user", "Zqa")
#define ANSWER SAYS("assistant", "Zqb")
#define USER_AGAIN SAYS("user", "Zqc")
#define REMINDER SAYS("user", NOTE_OPEN "Zqn" NOTE_CLOSE)
#define ROUND(fields) USER "," CALLS(fields, CALL("a", "Zqd")) "," RESULT("a", "Zqe")
#define NO_TEXT "\"content\":\"\""
#define TOOL(fields) "[{\"type\":\"function\",\"function\":{\"name\":" fields "}}]"
#define FULL_TOOL(name)                                                                            \
    TOOL("\"" name "\",\"description\":\"Finds\",\"parameters\":{\"type\":\"object\","             \
         "\"properties\":{\"topic\":{\"type\":\"string\","                                         \
         "\"description\":\"A topic\"}},\"required\":[\"topic\"]}")

enum {
    REMEDIES_MAX = 8
};

struct trial {
    const char *messages, *tools;
    /* Tried in turn if the trial fails as things stand. */
    unsigned remedies[REMEDIES_MAX];
    /* What to settle for if none of them works. */
    unsigned otherwise;
    bool in_order;  /* the markers must keep their order */
    bool uncued;    /* without add_generation_prompt, as for training */
    bool needs_cue; /* add_generation_prompt must change the prompt */
    /* Few conversations are like it. If the template refuses it, only those get calls as text. */
    bool rare;
};

/* Each builds on what the earlier ones found. */
static const struct trial trials[] = {
    {.messages = "[" USER "," ANSWER "," USER_AGAIN "]",
     .remedies = {QUIRK_EMPTY_TOOLS, QUIRK_TYPED_PARTS, QUIRK_FUNCTIONS_TEXT,
                  QUIRK_EMPTY_TOOLS | QUIRK_TYPED_PARTS, QUIRK_ALWAYS_REASONING,
                  QUIRK_ALWAYS_REASONING | QUIRK_THINKING_FIELD,
                  QUIRK_ALWAYS_REASONING | QUIRK_REASONING_FIELD}},
    {.messages = "[" USER "," SAYS("assistant", "") "," USER_AGAIN "]",
     .remedies = {QUIRK_FILL_EMPTY}},
    {.messages = "[" SAYS("user", "") "," ANSWER "," USER "]", .remedies = {QUIRK_FILL_EMPTY}},
    {.messages = "[" SYSTEM "," USER "]",
     .remedies = {QUIRK_TYPED_PARTS, QUIRK_SYSTEM_AS_USER | QUIRK_MERGE_USERS}},
    {.messages = "[" USER "," USER_AGAIN "]", .remedies = {QUIRK_MERGE_USERS}},
    {.messages = "[" ANSWER "," USER "]", .remedies = {QUIRK_USER_FIRST}},
    {.messages = "[" USER "," ANSWER "," SYSTEM "," USER_AGAIN "]",
     .remedies = {QUIRK_LATE_SYSTEM_AS_USER},
     .in_order = true},
    {.messages = "[" SYSTEM "," USER "," SAYS("system", "Zqt") "]",
     .remedies = {QUIRK_LATE_SYSTEM_AS_USER}},
    {.messages = "[" SYSTEM "," USER "," ANSWER "]", .remedies = {QUIRK_SYSTEM_FADES}},
    {.messages = "[" USER "," ANSWER "]", .otherwise = QUIRK_USER_LAST, .needs_cue = true},
    {.messages = "[" USER "]", .tools = FULL_TOOL("Zqf"), .remedies = {QUIRK_TOOLS_AS_TEXT}},
    {.messages = "[" USER "]", .tools = TOOL("\"Zqf\""), .remedies = {QUIRK_FULL_TOOLS}},
    {.messages = "[" ROUND(NO_TEXT) "]",
     .tools = FULL_TOOL("find"),
     .remedies = {QUIRK_STRING_ARGUMENTS, QUIRK_SHORT_IDS, QUIRK_NULL_CONTENT,
                  QUIRK_SHORT_IDS | QUIRK_STRING_ARGUMENTS,
                  QUIRK_NULL_CONTENT | QUIRK_STRING_ARGUMENTS, QUIRK_ALWAYS_REASONING,
                  QUIRK_CALLS_AS_TEXT}},
    {.messages = "[" USER "," CALLS(NO_TEXT, CALL("a", "Zqd")) "," RESULT("a", "") "]",
     .tools = FULL_TOOL("find"),
     .remedies = {QUIRK_FILL_EMPTY}},
    {.messages = "[" USER "," CALLS(NO_TEXT, CALL("a", "Zqd") "," CALL("b", "Zqg")) "," RESULT(
         "a", "Zqe") "," RESULT("b", "Zqh") "]",
     .tools = FULL_TOOL("find"),
     .remedies = {QUIRK_SINGLE_CALLS, QUIRK_CALLS_AS_TEXT},
     .rare = true},
    {.messages = "[" ROUND(NO_TEXT) "," USER_AGAIN "]",
     .tools = FULL_TOOL("find"),
     .remedies = {QUIRK_ANSWER_RESULTS, QUIRK_CALLS_AS_TEXT},
     .rare = true},
    {.messages = "[" SYSTEM "," ROUND(NO_TEXT) "]",
     .tools = FULL_TOOL("find"),
     .remedies = {QUIRK_SYSTEM_FADES}},
    {.messages = "[" ROUND(NO_TEXT ",\"reasoning_content\":\"Zqr\"") "]",
     .tools = FULL_TOOL("find"),
     .remedies = {QUIRK_THINKING_FIELD, QUIRK_REASONING_FIELD, QUIRK_THINKING_PART}},
    /* Some show reasoning nowhere else, and its markers are learnt from there. */
    {.messages = "[" USER "," CALLS(NO_TEXT ",\"reasoning_content\":\"Zqr\"", CALL("a", "Zqd")) "]",
     .tools = FULL_TOOL("find"),
     .remedies = {QUIRK_THINKING_FIELD, QUIRK_REASONING_FIELD},
     .uncued = true},
    {.messages = "[" ROUND(NO_TEXT ",\"reasoning_content\":\"Zqr\"") "," REMINDER "]",
     .tools = FULL_TOOL("find"),
     .remedies = {QUIRK_NOTES_IN_RESULTS}},
    {.messages = "[" ROUND("\"content\":\"Looking\",\"reasoning_content\":\"Why\"") "]",
     .tools = FULL_TOOL("find"),
     .remedies = {QUIRK_TEXT_AS_REASONING}},
};

struct examiner {
    const struct jinja_template *template;
    struct fault fault; /* of the last render */
};

/* After a limit or a failed allocation nothing more can be learnt. */
static bool gave_up(const struct examiner *examiner)
{
    return examiner->fault.kind == FAULT_NO_MEMORY || examiner->fault.kind == FAULT_TOO_LARGE;
}

/* The caller frees the text. NULL if the template refuses. */
static char *render(struct examiner *examiner, const struct trial *trial, unsigned quirks, bool cue)
{
    static const struct prompt_template tokens = {.bos_token = "<s>", .eos_token = "</s>"};
    struct fault *fault = &examiner->fault;
    if (gave_up(examiner))
        return NULL;
    fault->kind = FAULT_NONE;
    cJSON *messages = json_parse(trial->messages, strlen(trial->messages), fault);
    cJSON *tools = trial->tools ? json_parse(trial->tools, strlen(trial->tools), fault) : NULL;
    struct conversation conversation = {.messages = messages, .tools = tools};
    cJSON *variables = messages && (tools || !trial->tools)
                           ? variables_build(&tokens, &conversation, quirks, cue)
                           : NULL;
    struct jinja_output output = {0};
    if (variables)
        jinja_render(examiner->template, variables, &output, fault);
    else
        fault_no_memory(fault);
    cJSON_Delete(variables);
    cJSON_Delete(tools);
    cJSON_Delete(messages);
    free(output.from_client);
    return output.text;
}

static bool shows_markers(const char *text, const char *source, bool in_order)
{
    for (const char *at = source; at && (at = strstr(at, "Zq")); at++) {
        const char *found = strstr(text, (char[]){'Z', 'q', at[2], '\0'});
        if (!found)
            return false;
        if (in_order)
            text = found;
    }
    return true;
}

static bool passes(struct examiner *examiner, const struct trial *trial, unsigned quirks)
{
    char *text = render(examiner, trial, quirks, !trial->uncued);
    bool passed = text && shows_markers(text, trial->messages, trial->in_order) &&
                  shows_markers(text, trial->tools, false);
    /* Python's quotes mean that the template printed an object where it wanted text. */
    passed = passed && !strstr(text, "'text': 'Zq") && !strstr(text, "'topic': 'Zq") &&
             !strstr(text, ": 'Zqr") && !strstr(text, ": \"Zqr");
    if (passed && trial->needs_cue) {
        char *uncued = render(examiner, trial, quirks, false);
        passed = !uncued || strcmp(text, uncued) != 0;
        free(uncued);
    }
    free(text);
    return passed;
}

static unsigned find_remedy(struct examiner *examiner, const struct trial *trial, unsigned quirks)
{
    if (passes(examiner, trial, quirks))
        return 0;
    bool refused = examiner->fault.kind == FAULT_INVALID;
    for (size_t i = 0; i < REMEDIES_MAX && trial->remedies[i]; i++) {
        if (trial->rare && refused && trial->remedies[i] == QUIRK_CALLS_AS_TEXT)
            break;
        if (passes(examiner, trial, quirks | trial->remedies[i]))
            return trial->remedies[i];
    }
    return trial->otherwise;
}

int quirks_find(const struct jinja_template *template, unsigned *out, struct fault *fault)
{
    struct examiner examiner = {.template = template};
    unsigned quirks = 0;
    for (size_t i = 0; i < COUNT_OF(trials); i++)
        quirks |= find_remedy(&examiner, &trials[i], quirks);
    if (examiner.fault.kind == FAULT_NO_MEMORY)
        return fault_no_memory(fault);
    *out = quirks;
    return 0;
}
