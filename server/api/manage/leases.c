/* /leases: memory set aside for the other jobs on the box. */
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "server/api/manage/manage.h"
#include "server/inference/fields.h"
#include "server/inference/ticket_wait.h"

enum {
    DEFAULT_TTL_MS = 60000
};

static int64_t read_ms(const struct fields *body, const char *name, double min_s, double max_s,
                       int64_t unset_ms)
{
    double seconds = field_number(body, name, min_s, max_s);
    return isnan(seconds) ? unset_ms : llround(seconds * 1000);
}

/* What `lease` holds is the default for each figure. */
static void read_figures(const struct fields *body, struct lease_request *lease)
{
    const struct {
        const char *name;
        int64_t *bytes;
    } sizes[] = {
        {"device_bytes", &lease->device_bytes},
        {"host_bytes", &lease->host_bytes},
        {"held_device_bytes", &lease->held_device_bytes},
        {"held_host_bytes", &lease->held_host_bytes},
    };
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        *sizes[i].bytes = field_int(body, sizes[i].name, 0, SIZE_MAX_BYTES, *sizes[i].bytes);
    /* Ignoring one of these would quietly give a lease other than the one that was meant. */
    static const char *const unitless[] = {"device", "host", "ttl", "wait"};
    for (size_t i = 0; i < COUNT_OF(unitless); i++)
        if (json_get(body->object, unitless[i]))
            fields_refuse(body, unitless[i],
                          "needs its unit: '_bytes' or '_seconds' goes at the end");
    lease->ttl_ms = read_ms(body, "ttl_seconds", 0.1, LEASE_TTL_MAX_S, lease->ttl_ms);
    lease->wait_ms = read_ms(body, "wait_seconds", 0, LEASE_WAIT_MAX_S, 0);
}

static void read_new_lease(const struct fields *body, struct lease_request *lease)
{
    const char *name = field_name(body, "name");
    if (strlen(name) >= sizeof lease->name)
        fields_refuse(body, "name", "must be at most %zu bytes", sizeof lease->name - 1);
    COPY_TEXT(lease->name, name);
    lease->ttl_ms = DEFAULT_TTL_MS;
    lease->rpc = field_bool(body, "rpc", false);
    read_figures(body, lease);
    if (lease->device_bytes == 0 && lease->host_bytes == 0)
        fields_refuse(body, "device_bytes", "or 'host_bytes' must be above 0");
}

static void read_change(const struct fields *body, struct lease_request *lease)
{
    lease->device_bytes = lease->host_bytes = -1;
    lease->held_device_bytes = lease->held_host_bytes = -1;
    lease->ttl_ms = -1;
    read_figures(body, lease);
}

static void ask(struct exchange *exchange, enum request_kind kind,
                void (*read)(const struct fields *body, struct lease_request *lease))
{
    struct admission_request request = {.kind = kind};
    COPY_TEXT(request.lease.id, exchange->match.id);
    text_scrub(request.lease.id);
    struct problem problem = {0};
    const cJSON *body = read ? exchange_json(exchange, &problem.fault) : NULL;
    if (body) {
        struct fields root = fields_root(body, &problem.fault);
        read(&root, &request.lease);
    }
    /* The few places past the connection limit must keep coming free for renewals. */
    if (exchange_is_surplus(exchange))
        request.lease.wait_ms = 0;
    if (problem.fault.kind == FAULT_NONE)
        answer_ticket(exchange, &request, kind == REQUEST_LEASE_CREATE ? 201 : 200);
    else
        exchange_fail(exchange, &problem);
}

void handle_lease_list(struct exchange *exchange)
{
    ask(exchange, REQUEST_LEASES, NULL);
}

void handle_lease_create(struct exchange *exchange)
{
    ask(exchange, REQUEST_LEASE_CREATE, read_new_lease);
}

void handle_lease_get(struct exchange *exchange)
{
    ask(exchange, REQUEST_LEASE_GET, NULL);
}

void handle_lease_update(struct exchange *exchange)
{
    ask(exchange, REQUEST_LEASE_UPDATE, read_change);
}

void handle_lease_release(struct exchange *exchange)
{
    ask(exchange, REQUEST_LEASE_RELEASE, NULL);
}
