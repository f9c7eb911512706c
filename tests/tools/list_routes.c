/* Prints the daemon's route table: method, pattern, and whether it needs a key. */
#include "server/api/routes.h"

int main(void)
{
    for (const struct route *route = API_ROUTES; route->method; route++)
        if (!route->fallback)
            printf("%s %s %s\n", route->method, route->pattern, route->public ? "public" : "keyed");
    return 0;
}
