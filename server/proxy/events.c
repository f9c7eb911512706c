#include "server/proxy/events.h"

#include "server/api/responses/responses.h"

size_t events_whole_bytes(const struct buf *text)
{
    for (size_t end = text->size_bytes; end >= 2; end--) {
        const char *last = text->data + end - 1;
        if (*last == '\n' &&
            (last[-1] == '\n' || (end > 2 && last[-1] == '\r' && last[-2] == '\n')))
            return end;
    }
    return 0;
}

void events_write_failure(const struct route_match *match, const struct problem *problem,
                          struct buf *out)
{
    cJSON *body = match->envelope(problem);
    if (match->route->detail != &RESPONSES) {
        event_write(out, match->envelope == problem_plain_envelope ? NULL : "error", body);
        return;
    }
    json_add_text(body, "object", "response");
    json_add_text(body, "status", "failed");
    cJSON_AddArrayToObject(body, "output");
    cJSON *event = cJSON_CreateObject();
    json_add_text(event, "type", "response.failed");
    json_attach(event, "response", body);
    event_write(out, "response.failed", event);
}

void events_explain_answer(const struct engine_answer *answer, struct problem *problem)
{
    const char *text = buf_text(&answer->body);
    struct fault ignored;
    cJSON *tree = json_parse(text, answer->body.size_bytes, &ignored);
    const char *message = json_get_string(json_get(tree, "error"), "message");
    fault_set(&problem->fault, answer->status / 100 == 4 ? FAULT_INVALID : FAULT_ENGINE,
              "the engine answered with status %u and no stream: %.800s", answer->status,
              message ? message : text);
    cJSON_Delete(tree);
}
