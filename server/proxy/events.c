#include "server/proxy/events.h"

#include "server/inference/dialect.h"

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
    const struct dialect *dialect = match->route->detail;
    if (dialect && dialect->fail_relayed)
        dialect->fail_relayed(body, out);
    else
        event_write(out, match->envelope == problem_plain_envelope ? NULL : "error", body);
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
