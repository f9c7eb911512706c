#include "server/http/body.h"

#include <stdatomic.h>

#include <malloc.h>

static atomic_size_t held_bytes;

static int charge(struct exchange *exchange, size_t size_bytes, struct fault *fault)
{
    size_t before_bytes = held_bytes;
    do {
        if (before_bytes + size_bytes > BODIES_MAX_BYTES)
            return fault_set(fault, FAULT_QUEUE_FULL,
                             "the requests under way already hold %s of the %s set aside for "
                             "request bodies; try again shortly",
                             size_format((int64_t)before_bytes).text,
                             size_format(BODIES_MAX_BYTES).text);
    } while (!atomic_compare_exchange_weak(&held_bytes, &before_bytes, before_bytes + size_bytes));
    exchange->charged_bytes += size_bytes;
    return 0;
}

int body_check_size(uint64_t size_bytes, struct fault *fault)
{
    if (size_bytes <= BODY_MAX_BYTES)
        return 0;
    return fault_set(fault, FAULT_TOO_LARGE, "the request body is larger than %lld MiB",
                     (long long)(BODY_MAX_BYTES / MIB));
}

int body_add(struct exchange *exchange, const char *data, size_t size_bytes, struct fault *fault)
{
    if (body_check_size(exchange->body.size_bytes + size_bytes, fault) == 0 &&
        charge(exchange, size_bytes, fault) == 0) {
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
    json_replace_nuls(body->data, body->size_bytes);
    size_t tree_bytes = 0;
    if (body->failed)
        fault_no_memory(fault);
    else if (json_check(body->data, body->size_bytes, &tree_bytes, fault) == 0 &&
             charge(exchange, tree_bytes, fault) == 0)
        exchange->tree = json_parse(body->data, body->size_bytes, fault);
    /* Its charge stays, for the prompt that is made from it. */
    buf_free(body);
    return exchange->tree;
}

int exchange_charge_prompt(struct exchange *exchange, size_t size_bytes, struct fault *fault)
{
    return charge(exchange, size_bytes - MIN(size_bytes, exchange->received_bytes), fault);
}

void body_release(struct exchange *exchange)
{
    buf_free(&exchange->body);
    cJSON_Delete(exchange->tree);
    exchange->tree = NULL;
    /* A tree is many small blocks, which free() alone does not give back to the system. */
    if (exchange->charged_bytes >= MIB)
        malloc_trim(0);
    held_bytes -= exchange->charged_bytes;
    exchange->charged_bytes = 0;
}
