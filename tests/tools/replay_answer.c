/* replay_answer PATH BODY TEMPLATE PIECE...
 * Prints what the route answers when a model says the pieces. No small model says them reliably. */
#include "server/api/routes.h"
#include "tests/support/replay.h"

#include <string.h>

int main(int argc, char **argv)
{
    json_init();
    struct route_match match = {0};
    if (argc >= 4)
        route_find(API_ROUTES, "POST", argv[1], &match);
    if (!match.route || !match.route->detail) {
        fputs("usage: replay_answer PATH BODY TEMPLATE PIECE...\n", stderr);
        return 2;
    }
    struct fault fault;
    struct buf out = {0};
    cJSON *body = json_parse(argv[2], strlen(argv[2]), &fault);
    bool played = body && replay(match.route->detail, body, argv[3], (const char *const *)argv + 4,
                                 &out, &fault) == 0;
    fputs(played ? buf_text(&out) : fault.message, played ? stdout : stderr);
    cJSON_Delete(body);
    buf_free(&out);
    return !played;
}
