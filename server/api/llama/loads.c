/* POST /models/load and /models/unload, which name the model in their body. */
#include "server/api/llama/llama.h"
#include "server/api/manage/manage.h"

static void send_success(struct exchange *exchange)
{
    cJSON *body = cJSON_CreateObject();
    cJSON_AddTrueToObject(body, "success");
    exchange_send_json(exchange, 200, body);
}

static void ask(struct exchange *exchange, enum request_kind kind)
{
    struct problem problem = {0};
    const cJSON *body = exchange_json(exchange, &problem.fault);
    if (body) {
        struct fields root = fields_root(body, &problem.fault);
        const char *name = field_name(&root, "model");
        if (fields_ok(&root)) {
            struct ticket *ticket = manage_model(exchange, kind, name, 0);
            if (ticket)
                send_success(exchange);
            ticket_close(ticket);
            return;
        }
    }
    exchange_fail(exchange, &problem);
}

void handle_llama_load(struct exchange *exchange)
{
    ask(exchange, REQUEST_LOAD);
}

void handle_llama_unload(struct exchange *exchange)
{
    ask(exchange, REQUEST_UNLOAD);
}
