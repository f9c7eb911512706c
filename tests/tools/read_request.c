/* read_request PATH BODY
 * Prints the conversation that the route makes of a request, as JSON. */
#include <string.h>

#include "server/api/routes.h"
#include "server/inference/dialect.h"

static cJSON *describe(const struct conversation *conversation)
{
    cJSON *object = cJSON_CreateObject();
    json_attach(object, "messages", cJSON_Duplicate(conversation->messages, true));
    json_attach(object, "tools", cJSON_Duplicate(conversation->tools, true));
    json_add_text(object, "effort", conversation->reasoning_effort);
    cJSON_AddBoolToObject(object, "continues", conversation->continue_last);
    return object;
}

int main(int argc, char **argv)
{
    json_init();
    struct route_match match = {0};
    route_find(API_ROUTES, "POST", argc == 3 ? argv[1] : "", &match);
    if (!match.route || !match.route->detail) {
        fputs("usage: read_request PATH BODY\n", stderr);
        return 2;
    }
    struct fault fault;
    struct inference request = {0};
    struct buf text = {0};
    cJSON *body = json_parse(argv[2], strlen(argv[2]), &fault);
    int result = body ? dialect_parse(match.route->detail, body, &request, &fault) : -1;
    if (result == 0)
        result = attachments_settle(&request.attachments, request.messages, request.model,
                                    MODALITY_TEXT, &fault);
    if (result == 0)
        json_print(describe(&request.conversation), &text);
    else
        fputs(fault.message, stderr);
    puts(buf_text(&text));
    buf_free(&text);
    inference_free(&request);
    cJSON_Delete(body);
    return result < 0;
}
