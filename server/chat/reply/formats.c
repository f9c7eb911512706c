#include "server/chat/reply/formats.h"

#include <string.h>

#include "base/util.h"
#include "server/chat/reply/marker.h"

#define NAME MARKER_NAME
#define SKIP MARKER_SKIP
#define ENVELOPE "{\"name\": \"" NAME "\", \"arguments\": "

/* In both tables the first row whose signs are found wins. */
static const struct reasoning_format reasoning_formats[] = {
    /* gpt-oss */
    {.sign = "<|channel|>",
     .open = "<|channel|>analysis<|message|>",
     .close = "<|end|>",
     .reopens = true,
     .next_message = "<|start|>assistant",
     .answer_open = "<|channel|>final<|message|>",
     .noise = {"<|channel|>commentary<|message|>", "<|channel|>final" SKIP "<|message|>"}},
    /* Gemma 4 */
    {.sign = "<|channel>thought", .open = "<|channel>thought", .close = "<channel|>"},
    /* Seed-OSS */
    {.sign = "<seed:think>", .open = "<seed:think>", .close = "</seed:think>"},
    /* Command R7B */
    {.sign = "<|START_THINKING|>",
     .open = "<|START_THINKING|>",
     .close = "<|END_THINKING|>",
     .answer_open = "<|START_RESPONSE|>",
     .answer_close = "<|END_RESPONSE|>"},
    /* Apertus */
    {.sign = "<|inner_prefix|>", .open = "<|inner_prefix|>", .close = "<|inner_suffix|>"},
    /* Apriel */
    {.sign = "[BEGIN FINAL RESPONSE]",
     .open = "Here are my reasoning steps:",
     .close = "[BEGIN FINAL RESPONSE]",
     .noise = {"[END FINAL RESPONSE]"}},
    /* Magistral */
    {.sign = "[THINK]", .open = "[THINK]", .close = "[/THINK]"},
    /* Everything else */
    {.sign = "think>", .open = "<think>", .close = "</think>"},
};

static const struct call_format call_formats[] = {
    /* gpt-oss */
    {.signs = {"<|channel|>", "functions."},
     .heads = {"<|channel|>commentary to=functions." NAME " <|constrain|>json<|message|>",
               "<|channel|>commentary to=functions." NAME " " SKIP "<|message|>",
               "<|channel|>analysis to=functions." NAME " " SKIP "<|message|>",
               " to=functions." NAME "<|channel|>" SKIP "<|message|>"},
     .single = true},
    /* Gemma 4 */
    {.signs = {"<|tool_call>call:"},
     .heads = {"<|tool_call>call:" NAME "{"},
     .tail = "<tool_call|>",
     .style = ARGUMENTS_GEMMA},
    /* DeepSeek V4 */
    {.signs = {"｜DSML｜", "tool_calls>"},
     .section_open = "<｜DSML｜tool_calls>\n",
     .separator = "\n",
     .section_close = "\n</｜DSML｜tool_calls>",
     .heads = {"<｜DSML｜invoke name=\"" NAME "\">\n"},
     .tail = "</｜DSML｜invoke>",
     .style = ARGUMENTS_TAGGED,
     .tags = {.open = "<｜DSML｜parameter name=\"" NAME "\" string=\"true\">",
              .open_json = "<｜DSML｜parameter name=\"" NAME "\" string=\"false\">",
              .close = "</｜DSML｜parameter>\n"}},
    /* DeepSeek R1 and V3 */
    {.signs = {"<｜tool▁calls▁begin｜>", "```json"},
     .section_open = "<｜tool▁calls▁begin｜>",
     .separator = "\n",
     .section_close = "<｜tool▁calls▁end｜>",
     .heads = {"<｜tool▁call▁begin｜>function<｜tool▁sep｜>" NAME "\n```json\n"},
     .tail = "\n```<｜tool▁call▁end｜>"},
    /* DeepSeek V3.1 */
    {.signs = {"<｜tool▁calls▁begin｜>"},
     .section_open = "<｜tool▁calls▁begin｜>",
     .section_close = "<｜tool▁calls▁end｜>",
     .heads = {"<｜tool▁call▁begin｜>" NAME "<｜tool▁sep｜>"},
     .tail = "<｜tool▁call▁end｜>"},
    /* Kimi K2 */
    {.signs = {"<|tool_calls_section_begin|>"},
     .section_open = "<|tool_calls_section_begin|>",
     .section_close = "<|tool_calls_section_end|>",
     .heads = {"<|tool_call_begin|>functions." NAME ":" SKIP "<|tool_call_argument_begin|>"},
     .tail = "<|tool_call_end|>"},
    /* GLM */
    {.signs = {"<arg_key>", "<tool_call>"},
     .separator = "\n",
     .heads = {"<tool_call>" NAME "\n"},
     .tail = "</tool_call>",
     .style = ARGUMENTS_TAGGED,
     .tags = {.open = "<arg_key>" NAME "</arg_key>\n<arg_value>", .close = "</arg_value>\n"}},
    /* Seed-OSS */
    {.signs = {"<seed:tool_call>"},
     .separator = "\n",
     .heads = {"<seed:tool_call>\n<function=" NAME ">\n"},
     .tail = "</function>\n</seed:tool_call>",
     .style = ARGUMENTS_TAGGED,
     .tags = {.open = "<parameter=" NAME ">", .close = "</parameter>\n"}},
    /* Qwen3-Coder, Qwen3.5, Step 3.5. Qwen3-Coder often leaves out the first tag. */
    {.signs = {"<function=", "<parameter="},
     .separator = "\n",
     .heads = {"<tool_call>\n<function=" NAME ">\n", "<function=" NAME ">"},
     .tail = "</function>\n</tool_call>",
     .style = ARGUMENTS_TAGGED,
     .tags = {.open = "<parameter=" NAME ">", .close = "</parameter>\n", .padded = true}},
    /* Mistral Small 3.2 */
    {.signs = {"[TOOL_CALLS]", "[CALL_ID]"},
     .heads = {"[TOOL_CALLS]" NAME "[CALL_ID]" SKIP "[ARGS]", "[TOOL_CALLS]" NAME "[ARGS]"}},
    /* Devstral, Ministral */
    {.signs = {"[TOOL_CALLS]", "[ARGS]"},
     .heads = {"[TOOL_CALLS]" NAME "[ARGS]", "[TOOL_CALLS]" NAME "[CALL_ID]" SKIP "[ARGS]"}},
    /* Mistral Nemo */
    {.signs = {"[TOOL_CALLS]"},
     .section_open = "[TOOL_CALLS][",
     .separator = ", ",
     .section_close = "]",
     .heads = {ENVELOPE},
     .tail = ", \"id\": \"" SKIP "\"}",
     .envelope = true},
    /* Command R7B */
    {.signs = {"<|START_ACTION|>"},
     .section_open = "<|START_ACTION|>[\n    ",
     .separator = ",\n    ",
     .section_close = "\n]<|END_ACTION|>",
     .heads = {"{\"tool_call_id\": \"" SKIP "\", \"tool_name\": \"" NAME "\", \"parameters\": "},
     .tail = "}"},
    /* Apertus */
    {.signs = {"<|tools_prefix|>"},
     .section_open = "<|tools_prefix|>[",
     .separator = ", ",
     .section_close = "]<|tools_suffix|>",
     .heads = {"{\"" NAME "\": "},
     .tail = "}"},
    /* GigaChat 3.1 */
    {.signs = {"<|function_call|>"},
     .heads = {"<|function_call|>" ENVELOPE},
     .tail = "}",
     .envelope = true,
     .single = true},
    /* Apriel */
    {.signs = {"<tool_calls>["},
     .section_open = "<tool_calls>[",
     .separator = ", ",
     .section_close = "]</tool_calls>",
     .heads = {ENVELOPE},
     .tail = "}",
     .envelope = true},
    /* Hermes, Qwen2.5, Qwen3 and the many that follow them */
    {.signs = {"<tool_call>"},
     .separator = "\n",
     .heads = {"<tool_call>\n" ENVELOPE},
     .tail = "}\n</tool_call>",
     .envelope = true},
    /* Functionary 3.1 */
    {.signs = {"<function="}, .heads = {"<function=" NAME ">"}, .tail = "</function>"},
    /* Llama 3.1 to 3.3 */
    {.signs = {"<|start_header_id|>ipython", "\"parameters\": "},
     .separator = "; ",
     .heads = {"{\"name\": \"" NAME "\", \"parameters\": ", ENVELOPE,
               "{\"type\": \"function\", \"name\": \"" NAME "\", \"parameters\": "},
     .tail = "}",
     .unmarked = true,
     .single = true},
};

const struct reasoning_format *reasoning_format_find(const char *template_source)
{
    size_t i = 0;
    while (i + 1 < COUNT_OF(reasoning_formats) &&
           !strstr(template_source, reasoning_formats[i].sign))
        i++;
    return &reasoning_formats[i];
}

const struct call_format *call_format_find(const char *template_source)
{
    for (size_t i = 0; i < COUNT_OF(call_formats); i++) {
        const char *const *signs = call_formats[i].signs;
        if (strstr(template_source, signs[0]) && (!signs[1] || strstr(template_source, signs[1])))
            return &call_formats[i];
    }
    return NULL;
}
