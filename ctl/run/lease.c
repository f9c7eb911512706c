#include "ctl/run/lease.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/thread.h"
#include "base/units.h"
#include "ctl/cli/command.h"

enum {
    CALL_TIMEOUT_MS = 5000,
    EVICTION_ALLOWANCE_MS = 300000, /* on top of the wait: models may have to unload first */
    RETRY_MS = 1000,
    RENEW_MAX_MS = 10000,
    RENEWALS_PER_TTL = 3,
    REPORT_STEP_BYTES = 16 * MIB, /* a smaller change waits for the next renewal */
};

static bool call(const struct lease *lease, const char *method, cJSON *body,
                 struct http_reply *answer)
{
    char path[sizeof "/leases/" + LEASE_ID_BYTES];
    (void)snprintf(path, sizeof path, "/leases/%s", lease->id);
    bool succeeded = http_client_call(lease->client, method, path, body, CALL_TIMEOUT_MS, answer);
    cJSON_Delete(answer->body);
    answer->body = NULL;
    return succeeded;
}

/* The id goes into URLs. */
static bool is_id(const char *text)
{
    static const char safe[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";
    return text && text[0] && strlen(text) < LEASE_ID_BYTES && !text[strspn(text, safe)];
}

enum attempt {
    ATTEMPT_GRANTED,
    ATTEMPT_LATER,       /* no room now */
    ATTEMPT_NEVER,       /* no room even if the others let go */
    ATTEMPT_UNREACHABLE, /* no daemon, or one that is stopping */
    ATTEMPT_REJECTED,
};

static enum attempt judge(struct lease *lease, struct http_reply *answer)
{
    const cJSON *error = json_get(answer->body, "error");
    const char *id = json_get_string(answer->body, "id");
    if (answer->status / 100 == 2 && is_id(id)) {
        COPY_TEXT(lease->id, id);
        return ATTEMPT_GRANTED;
    }
    if (answer->status / 100 == 2)
        fault_set(&answer->fault, FAULT_INVALID, "the answer has no lease id: is it roomd?");
    if (http_reply_is_outage(answer))
        return ATTEMPT_UNREACHABLE;
    if (!http_reply_is_refusal(answer))
        return ATTEMPT_REJECTED;
    return cJSON_IsFalse(json_get(error, "retryable")) ? ATTEMPT_NEVER : ATTEMPT_LATER;
}

static enum attempt create(struct lease *lease, struct need need, int64_t wait_s,
                           int64_t timeout_ms, struct fault *fault)
{
    cJSON *body = cJSON_CreateObject();
    json_add_text(body, "name", lease->name);
    need_add_to_json(body, need);
    json_add_int(body, "ttl_seconds", howmany(lease->ttl_ms, 1000));
    json_add_int(body, "wait_seconds", wait_s);
    struct http_reply answer;
    (void)http_client_call(lease->client, "POST", "/leases", body, wait_s * 1000 + timeout_ms,
                           &answer);
    enum attempt attempt = judge(lease, &answer);
    cJSON_Delete(answer.body);
    *fault = answer.fault;
    return attempt;
}

static bool others_are_waiting(const struct lease *lease)
{
    struct http_reply answer;
    http_client_call(lease->client, "GET", "/budget", NULL, CALL_TIMEOUT_MS, &answer);
    const cJSON *waiting = json_get(answer.body, "waiting");
    const cJSON *entry;
    bool found = false;
    cJSON_ArrayForEach (entry, waiting) {
        const char *kind = json_get_string(entry, "kind");
        found |= kind && strcmp(kind, "lease") == 0;
    }
    cJSON_Delete(answer.body);
    return found;
}

int lease_take(struct lease *lease, int64_t wait_ms)
{
    int64_t deadline_ms = clock_now_ms() + wait_ms;
    struct fault fault = {.message = "earlier jobs are in the queue"};
    /* The first try does not wait, so that the user learns what the wait is for, unless that would
     * jump the queue. */
    enum attempt attempt = wait_ms && others_are_waiting(lease)
                               ? ATTEMPT_LATER
                               : create(lease, lease->need, 0, EVICTION_ALLOWANCE_MS, &fault);
    for (int tries = 0; attempt == ATTEMPT_LATER || attempt == ATTEMPT_UNREACHABLE; tries++) {
        int left_ms = clock_timeout_ms(deadline_ms);
        if (!left_ms)
            break;
        if (!tries)
            ctl_say("waiting: %s", fault.message);
        else
            (void)poll(NULL, 0, MIN(left_ms, RETRY_MS));
        int64_t left_s = howmany((int64_t)clock_timeout_ms(deadline_ms), 1000);
        attempt = create(lease, lease->need, MIN(left_s, LEASE_WAIT_MAX_S), EVICTION_ALLOWANCE_MS,
                         &fault);
    }
    if (attempt == ATTEMPT_GRANTED)
        return 0;
    ctl_say("%s", fault.message);
    return attempt == ATTEMPT_LATER || attempt == ATTEMPT_NEVER ? CTL_EXIT_NO_ROOM
                                                                : CTL_EXIT_UNAVAILABLE;
}

/* ---- Keeping it ---- */

static bool renew(struct lease *lease, struct need held, struct fault *fault)
{
    cJSON *body = cJSON_CreateObject();
    if (lease->partial)
        need_add_to_json(body, lease->need);
    json_add_int(body, "held_device_bytes", held.device_bytes);
    json_add_int(body, "held_host_bytes", held.host_bytes);
    struct http_reply answer;
    bool renewed = call(lease, "PUT", body, &answer);
    if (renewed)
        lease->partial = false;
    if (answer.status == 404)
        lease->id[0] = '\0';
    *fault = answer.fault;
    return renewed;
}

/* What the command holds shows in the counters already. Asking for it a second time could be
 * refused, or evict a model for nothing, so this asks for the rest and reports what is held. A
 * later renewal, once the daemon has counted that report, grows it back. */
static bool take_again(struct lease *lease, struct need held, struct fault *fault)
{
    struct need rest = {MAX(0, lease->need.device_bytes - held.device_bytes),
                        MAX(1, lease->need.host_bytes - held.host_bytes)};
    if (create(lease, rest, 0, CALL_TIMEOUT_MS, fault) != ATTEMPT_GRANTED)
        return false;
    ctl_say("the lease was lost, and is taken again");
    lease->partial = false;
    bool renewed = renew(lease, held, fault);
    lease->partial = true;
    return renewed;
}

static bool refresh(struct lease *lease, struct need held)
{
    struct fault fault;
    bool kept = lease->id[0] && renew(lease, held, &fault);
    if (!lease->id[0])
        kept = take_again(lease, held, &fault);
    if (!kept && !lease->troubled)
        ctl_say("cannot renew the lease; the command runs on: %s", fault.message);
    if (kept && lease->troubled)
        ctl_say("the lease is renewed");
    lease->troubled = !kept;
    return kept;
}

static bool differs(struct need left, struct need right)
{
    return llabs(left.device_bytes - right.device_bytes) >= REPORT_STEP_BYTES ||
           llabs(left.host_bytes - right.host_bytes) >= REPORT_STEP_BYTES;
}

/* False when the lease is ending. */
static bool rest_until(struct lease *lease, int64_t deadline_ms, struct need *out_held)
{
    struct timespec deadline = clock_timespec(deadline_ms);
    pthread_mutex_lock(&lease->lock);
    while (!lease->ending && clock_now_ms() < deadline_ms)
        pthread_cond_clockwait(&lease->changed, &lease->lock, CLOCK_MONOTONIC, &deadline);
    bool ending = lease->ending;
    *out_held = lease->held;
    pthread_mutex_unlock(&lease->lock);
    return !ending;
}

static void *keep(void *context)
{
    struct lease *lease = context;
    int64_t period_ms = MIN(lease->ttl_ms / RENEWALS_PER_TTL, RENEW_MAX_MS);
    int64_t tick_ms = MIN(period_ms, RETRY_MS);
    int64_t due_ms = 0;
    struct need reported = {0};
    struct need held;
    while (rest_until(lease, clock_now_ms() + tick_ms, &held)) {
        int64_t now_ms = clock_now_ms();
        if (now_ms + tick_ms <= due_ms && !differs(held, reported))
            continue;
        due_ms = refresh(lease, held) ? now_ms + period_ms : 0;
        reported = held;
    }
    return NULL;
}

void lease_keep(struct lease *lease)
{
    pthread_mutex_init(&lease->lock, NULL);
    pthread_cond_init(&lease->changed, NULL);
    int error = thread_start(&lease->keeper, "lease-keeper", 0, keep, lease);
    lease->kept = !error;
    if (error)
        ctl_say("the lease will not be renewed: %s", strerror(error));
}

void lease_report(struct lease *lease, struct need held)
{
    pthread_mutex_lock(&lease->lock);
    lease->held = held;
    pthread_mutex_unlock(&lease->lock);
}

void lease_release(struct lease *lease)
{
    if (lease->kept) {
        pthread_mutex_lock(&lease->lock);
        lease->ending = true;
        pthread_cond_signal(&lease->changed);
        pthread_mutex_unlock(&lease->lock);
        pthread_join(lease->keeper, NULL);
    }
    struct http_reply answer;
    if (lease->id[0] && !call(lease, "DELETE", NULL, &answer) && answer.status != 404)
        ctl_say("the lease is left to expire: %s", answer.fault.message);
}
