/* Any body, to every dialect: it is refused with a reason, or answered in valid JSON. */
#include <stdlib.h>
#include <string.h>

#include "server/api/routes.h"
#include "tests/support/call_templates.h"
#include "tests/support/replay.h"

static const char *const PIECES[] = {
    "<think>",
    "Hm.",
    "</think>",
    "Caf\xC3\xA9\n",
    "<tool_call>\n{\"name\": \"f\", ",
    "\"arguments\": {\"a\": 1}}\n</tool_call>",
    NULL,
};

static void require_json(const char *text)
{
    cJSON *tree = cJSON_Parse(text);
    if (!tree)
        abort();
    cJSON_Delete(tree);
}

static void check_answer(char *rest)
{
    if (rest[0] == '{' || rest[0] == '[') {
        while (rest && *rest)
            require_json(strsep(&rest, "\n"));
        return;
    }
    while (rest) {
        const char *line = strsep(&rest, "\n");
        if (strncmp(line, "data: ", 6) == 0 && strcmp(line + 6, "[DONE]") != 0)
            require_json(line + 6);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    struct fault fault;
    struct buf text = {0};
    buf_add(&text, data, size_bytes);
    cJSON *body = json_parse(buf_text(&text), text.size_bytes, &fault);
    for (const struct route *route = API_ROUTES; body && route->method; route++) {
        if (!route->detail)
            continue;
        struct buf out = {0};
        if (replay(route->detail, body, call_template(0), PIECES, &out, &fault) == 0)
            check_answer(out.data);
        else if (fault.kind == FAULT_NONE || !fault.message[0])
            abort();
        buf_free(&out);
    }
    struct route_match match;
    route_find(API_ROUTES, "GET", buf_text(&text), &match);
    cJSON_Delete(body);
    buf_free(&text);
    return 0;
}
