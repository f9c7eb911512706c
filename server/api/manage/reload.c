/* POST /reload: what SIGHUP does, with the outcome as its answer. */
#include <string.h>

#include "base/clock.h"
#include "server/api/manage/manage.h"
#include "server/inference/live_config.h"

enum {
    LOOK_AGAIN_MS = 10
};

static void send_success(struct exchange *exchange, char *ignored)
{
    cJSON *answer = cJSON_CreateObject();
    cJSON_AddTrueToObject(answer, "reloaded");
    cJSON *keys = cJSON_AddArrayToObject(answer, "needs_restart");
    for (const char *key; (key = strsep(&ignored, ", "));)
        if (*key)
            json_add_text(keys, NULL, key);
    exchange_send_json(exchange, 200, answer);
}

void handle_reload(struct exchange *exchange)
{
    struct reload_board *board = exchange_setup(exchange)->reloads;
    int64_t number = reload_board_ask(board);
    struct reload_outcome outcome;
    struct pollfd nothing = {.fd = -1};
    while (!reload_board_read(board, number, &outcome))
        if (!exchange_wait(exchange, &nothing, 1, clock_now_ms() + LOOK_AGAIN_MS))
            return;
    if (outcome.fault.kind == FAULT_NONE) {
        send_success(exchange, outcome.ignored);
        return;
    }
    struct problem problem = {0};
    if (outcome.fault.kind == FAULT_INVALID || outcome.fault.kind == FAULT_BAD_FILE)
        problem_refuse(&problem, 422, "settings_invalid",
                       "not reloaded, so the old settings stay: %s", outcome.fault.message);
    else
        problem.fault = outcome.fault;
    exchange_fail(exchange, &problem);
}
