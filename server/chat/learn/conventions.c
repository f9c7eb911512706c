/* What models write although no rendering of their template shows it. */
#include <string.h>

#include "server/chat/learn/learner.h"

#define NAME MARKER_NAME
#define SKIP MARKER_SKIP

bool convention_reasoning(struct learner *learner)
{
    static const struct {
        const char *open, *close, *noise;
    } known[] = {
        /* Apertus takes reasoning only as blocks of its own design. */
        {"<|inner_prefix|>", "<|inner_suffix|>", NULL},
        /* Apriel is asked in words. */
        {"Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]", "[END FINAL RESPONSE]"},
    };
    struct reasoning_format *format = &learner->syntax->reasoning;
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (!strstr(learner->subject->source, known[i].close))
            continue;
        format->open = known[i].open;
        format->close = known[i].close;
        format->noise[0] = known[i].noise;
        return true;
    }
    return false;
}

bool convention_calls(struct learner *learner)
{
    static const char envelope[] = "{\"name\": \"" NAME "\", \"arguments\": ";
    static const struct {
        const char *sign, *section_open, *head, *tail, *separator, *section_close;
        enum argument_style style;
    } known[] = {
        /* Granite 3 and LFM2 leave calls to a message's text. */
        {"<|tool_call|> followed by a JSON list", "<|tool_call|>[", envelope, "}", ", ", "]",
         ARGUMENTS_JSON},
        {"<|tool_list_start|>", "<|tool_call_start|>[", NAME MARKER_UNTIL "(", "", ", ",
         "]<|tool_call_end|>", ARGUMENTS_PYTHON},
        /* Templates for Kimi K2 that change a list, which Hugging Face's sandbox refuses. */
        {"<|tool_call_argument_begin|>", "<|tool_calls_section_begin|>",
         "<|tool_call_begin|>functions." NAME ":" SKIP "<|tool_call_argument_begin|>",
         "<|tool_call_end|>", "", "<|tool_calls_section_end|>", ARGUMENTS_JSON},
    };
    struct call_format *format = &learner->syntax->calls;
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (!strstr(learner->subject->source, known[i].sign))
            continue;
        format->section_open = known[i].section_open;
        format->heads[0] = known[i].head;
        format->tail = known[i].tail;
        format->separator = known[i].separator;
        format->section_close = known[i].section_close;
        format->style = known[i].style;
        format->name_key = known[i].head == envelope ? "name" : "";
        format->arguments_key = known[i].head == envelope ? "arguments" : "";
        return true;
    }
    return false;
}

/* Other spellings of a learnt head that starts so. Those that go `first` are the more usual ones,
 * and fill the list. */
static const struct {
    const char *learnt;
    const char *others[FORMAT_HEADS_MAX - 1];
    bool first;
} spellings[] = {
    /* gpt-oss names the tool after the channel, and at times without its namespace. */
    {"to=functions." NAME "<|channel|>commentary",
     {"<|channel|>commentary to=functions." NAME " <|constrain|>json<|message|>",
      "<|channel|>commentary to=functions." NAME " " SKIP "<|message|>",
      "<|channel|>analysis to=functions." NAME " " SKIP "<|message|>",
      "to=functions." NAME "<|channel|>" SKIP "<|message|>",
      "<|channel|>commentary to=" NAME " <|constrain|>json<|message|>",
      "<|channel|>commentary to=" NAME " " SKIP "<|message|>",
      "<|channel|>analysis to=" NAME " " SKIP "<|message|>",
      "to=" NAME "<|channel|>" SKIP "<|message|>"},
     true},
    /* Qwen3-Coder often leaves out the first tag. */
    {"<tool_call><function=" NAME ">", {"<function=" NAME ">"}, false},
    /* Mistral's models write an id or none, whichever their template does. */
    {"[TOOL_CALLS]" NAME "[CALL_ID]" SKIP "[ARGS]", {"[TOOL_CALLS]" NAME "[ARGS]"}, false},
    {"[TOOL_CALLS]" NAME "[ARGS]", {"[TOOL_CALLS]" NAME "[CALL_ID]" SKIP "[ARGS]"}, false},
    /* Llama 3 mixes in OpenAI's words. */
    {"{\"name\": \"" NAME "\", \"parameters\":",
     {"{\"name\": \"" NAME "\", \"arguments\": ",
      "{\"type\": \"function\", \"name\": \"" NAME "\", \"parameters\": "},
     false},
};

void convention_habits(struct learner *learner)
{
    struct reasoning_format *reasoning = &learner->syntax->reasoning;
    struct call_format *calls = &learner->syntax->calls;
    /* gpt-oss has a third channel, and may name a format after the last. */
    if (strcmp(reasoning->answer_open, "<|channel|>final<|message|>") == 0) {
        reasoning->noise[0] = "<|channel|>commentary<|message|>";
        reasoning->noise[1] = "<|channel|>final" SKIP "<|message|>";
    }
    for (size_t i = 0; i < COUNT_OF(spellings) && calls->heads[0]; i++) {
        if (piece_without(calls->heads[0], spellings[i].learnt) == calls->heads[0])
            continue;
        const char *learnt = calls->heads[0];
        memcpy((void *)(calls->heads + !spellings[i].first), (const void *)spellings[i].others,
               sizeof spellings[i].others);
        if (spellings[i].first)
            calls->heads[FORMAT_HEADS_MAX - 1] = learnt;
        break;
    }
    /* A model that is shown one bare call a turn still joins several so. */
    if (calls->unmarked && calls->single)
        calls->separator = "; ";
}
