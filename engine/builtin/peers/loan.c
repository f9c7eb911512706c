#include "engine/builtin/peers/loan.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"

enum {
    SHORT_CALL_MS = 2000, /* a renewal or a release, which nothing cancels */
    /* Of the lease's ttl. A call must not outlast the other peers' leases. */
    CALL_SHARE = 2,
    RENEWAL_SHARE = 4,
    /* A dry run really allocates recurrent state: at most this share of the weights. */
    STATE_SHARE_OF_WEIGHTS = 16,
    STATE_MAX_MIB = 1024,
};

static int blame(const struct loan *loan, struct engine_failure *failure, const char *what,
                 const char *detail)
{
    *failure = (struct engine_failure){.peer = loan->url};
    fault_set(&failure->fault, FAULT_ENGINE, "peer %s %s%s", loan->url, what, detail);
    text_flatten(failure->fault.message);
    return -1;
}

static void set_flag(cJSON *object, const char *name, bool value)
{
    cJSON_DeleteItemFromObjectCaseSensitive(object, name);
    cJSON_AddBoolToObject(object, name, value);
}

/* Takes over `figures`. Another split may need less, so they are an estimate. */
static int refuse(const struct loan *loan, cJSON *figures, const char *message, bool retryable,
                  struct engine_failure *failure)
{
    static const char *const envelope[] = {"message", "type", "code", "param"};
    struct engine_failure refusal = {.peer = loan->url, .retryable = retryable};
    fault_set(&refusal.fault, FAULT_NO_ROOM, "%.600s, on peer %s", message, loan->url);
    text_flatten(refusal.fault.message);
    const char *bound_by = json_get_string(figures, "bound_by");
    COPY_TEXT(refusal.bound_by, bound_by ? bound_by : "");
    for (size_t i = 0; i < COUNT_OF(envelope); i++)
        cJSON_DeleteItemFromObjectCaseSensitive(figures, envelope[i]);
    set_flag(figures, "retryable", retryable);
    set_flag(figures, "over_budget_is_estimate", true);
    struct buf text = {0};
    json_print(figures, &text);
    refusal.figures = buf_take(&text);
    if (!refusal.figures)
        fault_no_memory(&refusal.fault);
    *failure = refusal;
    return -1;
}

static int explain(const struct loan *loan, struct http_reply *answer,
                   struct engine_failure *failure)
{
    const cJSON *error = json_get(answer->body, "error");
    int64_t over_bytes = 0;
    if (answer->status == 404 && *loan->path)
        return blame(loan, failure, "is lost: its RPC server has ended, and its /events say why",
                     "");
    if (!answer->status)
        return blame(loan, failure,
                     *loan->path ? "is lost: " : "cannot be reached: ", answer->fault.message);
    if (answer->status != 503 || !json_get_count(error, "over_budget_bytes", &over_bytes))
        return blame(loan, failure, "declined: ", answer->fault.message);
    /* The peer cannot know that its part would be smaller if the other hosts were free. */
    bool retryable = cJSON_IsTrue(json_get(error, "retryable")) ||
                     over_bytes <= loan->elsewhere_bytes + loan->peer.room.taken_bytes;
    return refuse(loan, cJSON_DetachItemFromObjectCaseSensitive(answer->body, "error"),
                  answer->fault.message, retryable, failure);
}

/* Takes over `body`. The caller deletes *out, which is NULL after a failure. */
static int call(struct loan *loan, const char *method, const char *path, cJSON *body, cJSON **out,
                struct engine_failure *failure)
{
    struct http_reply answer;
    int64_t began_ms = clock_now_ms();
    *out = NULL;
    http_client_cancel_on(loan->client, loan->cancel);
    bool granted = http_client_call(loan->client, method, path, body,
                                    loan->peering->timeout_ms / CALL_SHARE, &answer);
    http_client_cancel_on(loan->client, NULL);
    if (granted) {
        loan->renewed_ms = began_ms;
        *out = answer.body;
        return 0;
    }
    explain(loan, &answer, failure);
    cJSON_Delete(answer.body);
    return -1;
}

static int read_offer(struct loan *loan, const cJSON *offer, struct engine_failure *failure)
{
    struct engine_peer *peer = &loan->peer;
    const char *runtime = json_get_string(offer, "runtime");
    const cJSON *base = json_get(offer, "base");
    const cJSON *room = json_get(offer, "room");
    if (!runtime)
        return blame(loan, failure, "lends no memory: set lend_address there", "");
    if (strcmp(runtime, loan->peering->rpc_runtime) != 0) {
        char versions[320];
        (void)snprintf(versions, sizeof versions,
                       "%.100s, but this host runs %s: install the same llama.cpp on both", runtime,
                       loan->peering->rpc_runtime);
        return blame(loan, failure, "runs ", versions);
    }
    peer->on_gpu = cJSON_IsTrue(json_get(offer, "on_gpu"));
    if (json_get_count(base, "device_bytes", &peer->lender.device_bytes) &&
        json_get_count(base, "host_bytes", &peer->lender.host_bytes) &&
        json_get_count(room, "device_bytes", &peer->room.device_bytes) &&
        json_get_count(room, "host_bytes", &peer->room.host_bytes) &&
        json_get_count(room, "total_bytes", &peer->room.total_bytes) &&
        json_get_count(room, "taken_bytes", &peer->room.taken_bytes))
        return 0;
    return blame(loan, failure, "sent a malformed budget", "");
}

int loan_inquire(struct loan *loan, const atomic_bool *cancel, struct engine_failure *failure)
{
    struct fault fault;
    loan->client =
        http_client_open(&(struct http_client_settings){.url = loan->url,
                                                        .api_key_file = loan->peering->key_file,
                                                        .key_advice = "put one in peer_key_file"},
                         &fault);
    if (!loan->client)
        return blame(loan, failure, "cannot be called: ", fault.message);
    loan->cancel = cancel;
    cJSON *budget = NULL;
    if (call(loan, "GET", "/budget", NULL, &budget, failure) < 0)
        return -1;
    int result = read_offer(loan, json_get(budget, "lending"), failure);
    loan->terms = cJSON_DetachItemFromObjectCaseSensitive(budget, "terms");
    cJSON_Delete(budget);
    return result;
}

static cJSON *describe_need(struct need need)
{
    cJSON *body = cJSON_CreateObject();
    need_add_to_json(body, need);
    return body;
}

static bool is_made_of(const char *text, const char *characters, size_t most_bytes)
{
    return text && *text && strlen(text) <= most_bytes && !text[strspn(text, characters)];
}

static int read_lease(struct loan *loan, const cJSON *lease, struct engine_failure *failure)
{
    const char *id = json_get_string(lease, "id");
    const char *endpoint = json_get_string(lease, "rpc_endpoint");
    if (is_made_of(id, "0123456789abcdef", sizeof loan->path - sizeof "/leases/"))
        (void)snprintf(loan->path, sizeof loan->path, "/leases/%s", id);
    if (!*loan->path || !is_made_of(endpoint, "0123456789.:", sizeof loan->peer.endpoint - 1))
        return blame(loan, failure, "sent a malformed lease", "");
    COPY_TEXT(loan->peer.endpoint, endpoint);
    return 0;
}

int loan_take(struct loan *loan, struct engine_failure *failure)
{
    struct need need = loan->peer.lender;
    *(loan->peer.on_gpu ? &need.device_bytes : &need.host_bytes) +=
        MIN(loan->peering->tensor_bytes / STATE_SHARE_OF_WEIGHTS, STATE_MAX_MIB * MIB);
    char host[HOST_NAME_MAX + 1] = "";
    char name[128];
    gethostname(host, sizeof host - 1);
    (void)snprintf(name, sizeof name, "%.70s from %.50s", loan->model, host);
    text_scrub(name);

    cJSON *body = describe_need(need);
    json_add_text(body, "name", name);
    cJSON_AddNumberToObject(body, "ttl_seconds", (double)loan->peering->timeout_ms / 1000);
    cJSON_AddTrueToObject(body, "rpc");
    cJSON *lease = NULL;
    if (call(loan, "POST", "/leases", body, &lease, failure) < 0)
        return -1;
    int result = read_lease(loan, lease, failure);
    cJSON_Delete(lease);
    return result;
}

int loan_resize(struct loan *loan, struct need need, struct engine_failure *failure)
{
    cJSON *lease = NULL;
    int result = call(loan, "PUT", loan->path, describe_need(need), &lease, failure);
    cJSON_Delete(lease);
    return result;
}

int loan_renew(struct loan *loan, int64_t patience_ms, struct engine_failure *failure)
{
    struct http_reply answer;
    int64_t began_ms = clock_now_ms();
    cJSON *body = cJSON_CreateObject();
    json_add_int(body, "held_device_bytes", loan->held_device_bytes);
    int64_t timeout_ms = MIN(loan->peering->timeout_ms / RENEWAL_SHARE, SHORT_CALL_MS);
    int result = 0;
    if (http_client_call(loan->client, "PUT", loan->path, body, timeout_ms, &answer))
        loan->renewed_ms = began_ms;
    else if (answer.status == 404 || clock_now_ms() - loan->renewed_ms >= patience_ms)
        result = explain(loan, &answer, failure);
    cJSON_Delete(answer.body);
    return result;
}

void loan_blame_allocator(const struct loan *loan, struct engine_failure *failure)
{
    int64_t over_bytes = MAX(failure->refused_bytes, 1);
    cJSON *figures = cJSON_CreateObject();
    json_add_text(figures, "bound_by", "allocator");
    json_add_int(figures, "over_budget_bytes", over_bytes);
    json_add_int(figures, "required_bytes", over_bytes);
    json_add_int(figures, "headroom_bytes", 0);
    json_add_int(figures, "evictable_bytes", 0);
    cJSON_AddNullToObject(figures, "fits_with_context");
    cJSON_AddArrayToObject(figures, "holders");
    cJSON *terms = json_attach(figures, "terms", cJSON_Duplicate(loan->terms, true));
    cJSON_DeleteItemFromObjectCaseSensitive(terms, "allocator");
    cJSON *allocator = cJSON_AddObjectToObject(terms, "allocator");
    json_add_text(allocator, "state", "ok");
    json_add_int(allocator, "headroom_bytes", 0);
    char message[512];
    (void)snprintf(
        message, sizeof message,
        "no room: %" PRId64
        " bytes over budget (about %s): a buffer for '%s' was refused, bound by allocator",
        over_bytes, size_format(over_bytes).text, loan->model);
    refuse(loan, figures, message, true, failure);
}

void loan_close(struct loan *loan)
{
    if (*loan->path) {
        struct http_reply answer;
        if (!http_client_call(loan->client, "DELETE", loan->path, NULL, SHORT_CALL_MS, &answer) &&
            answer.status != 404)
            log_warn("the lease for '%s' on %s is left to expire", loan->model, loan->url);
        cJSON_Delete(answer.body);
    }
    http_client_close(loan->client);
    cJSON_Delete(loan->terms);
}
