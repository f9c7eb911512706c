#include "server/http/body.h"

static int check_size(uint64_t size_bytes, struct fault *fault)
{
    if (size_bytes <= BODY_MAX_BYTES)
        return 0;
    return fault_set(fault, FAULT_TOO_LARGE, "the request body is larger than %lld MiB",
                     (long long)(BODY_MAX_BYTES / MIB));
}

int body_expect(uint64_t size_bytes, struct fault *fault)
{
    /* Its tree is no smaller. */
    return check_size(size_bytes, fault) < 0 ? -1 : account_reserve(2 * size_bytes, fault);
}

int body_add(struct exchange *exchange, const char *data, size_t size_bytes, struct fault *fault)
{
    if (check_size(exchange->body.size_bytes + size_bytes, fault) == 0) {
        buf_add(&exchange->body, data, size_bytes);
        if (!exchange->body.failed)
            return 0;
        fault_no_memory(fault);
    }
    body_release(exchange);
    return -1;
}

struct buf *exchange_body(struct exchange *exchange)
{
    return &exchange->body;
}

const cJSON *exchange_json(struct exchange *exchange, struct fault *fault)
{
    struct buf *body = &exchange->body;
    if (body->size_bytes == 0)
        buf_puts(body, "{}");
    /* An agent resends a tool's output with every request, so a refusal would end its session. */
    json_mend_escapes(body->data, body->size_bytes);
    size_t tree_bytes = 0;
    if (body->failed)
        fault_no_memory(fault);
    else if (json_check(body->data, body->size_bytes, &tree_bytes, fault) == 0 &&
             account_reserve(tree_bytes, fault) == 0)
        exchange->tree = json_parse(body->data, body->size_bytes, fault);
    buf_free(body);
    account_settle();
    return exchange->tree;
}

void body_release(struct exchange *exchange)
{
    buf_free(&exchange->body);
    cJSON_Delete(exchange->tree);
    exchange->tree = NULL;
    account_settle();
}
