/* The Responses API's tools, as the plain functions that chat templates know. A namespace goes into
 * its tools' names, and a custom tool takes its text as the one argument "input". */
#ifndef SERVER_API_RESPONSES_TOOLS_H
#define SERVER_API_RESPONSES_TOOLS_H

#include "server/inference/request.h"

enum {
    TOOL_NAME_MAX_BYTES = 256,
    TOOLS_MAX = 2048,
};

/* The name that the model sees. */
struct flat_name {
    char text[2 * TOOL_NAME_MAX_BYTES + 3];
};

struct offered_tool {
    const struct offered_tool *next;
    const char *name;
    const char *namespace_name; /* or NULL */
    bool custom;
    char flat[];
};

/* Of the tool that a call or a choice names in "name" and "namespace". */
struct flat_name responses_read_tool_name(const struct fields *call);

/* `tools`, those that input items bring, `tool_choice` and `parallel_tool_calls`. */
void responses_read_tools(const struct fields *body, struct inference *request);

/* Whether an input item of this type has a `tools` of its own. */
bool responses_brings_tools(const char *item_type);

/* NULL if the request offers none of that flat name. */
const struct offered_tool *responses_find_tool(const struct inference *request, const char *flat);

#endif
