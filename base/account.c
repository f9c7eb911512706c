#include "base/account.h"

#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/units.h"

enum {
    /* The largest body and its tree take 340 MiB. */
    CEILING_MAX_BYTES = 512 << 20,
    /* Loaded models go on serving ordinary requests on a full host. */
    CEILING_MIN_BYTES = 64 << 20,
    /* A request leaves this many times its own growth for smaller ones, up to this part of all. */
    LEFT_FOR_OTHERS = 8,
    SHARE_MAX_BYTES = CEILING_MAX_BYTES - CEILING_MAX_BYTES / LEFT_FOR_OTHERS,
    /* Of growth in each stage, as much as a connection's own buffer. It covers a lease's renewal.
     */
    NEVER_REFUSED_BYTES = 64 << 10,
    /* free() returns a block of this size to the system (M_MMAP_THRESHOLD), and no smaller one. */
    MAPPED_BLOCK_BYTES = 128 << 10,
    LARGE_BYTES = 1 << 20,
    /* How long a share waits for others to be refused in its place, and for their memory. */
    GIVE_WAY_MS = 1000,
    GIVE_BACK_MS = 5000,
};

static atomic_size_t held_bytes, promised_bytes;
static atomic_size_t ceiling_bytes = CEILING_MAX_BYTES;
static _Thread_local struct account_share *current;

/* For the shares that are short of room. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static atomic_int waiting_count;
static atomic_size_t leaving_bytes; /* the part of held_bytes that refused shares have */
static const struct account_share *largest_waiting;

struct account_share *account_enter(struct account_share *share)
{
    struct account_share *before = current;
    current = share;
    return before;
}

static size_t limit_for(const struct account_share *share, size_t wanted_bytes)
{
    size_t growth_bytes = wanted_bytes - MIN(share->settled_bytes, wanted_bytes);
    if (share->exempt || growth_bytes <= NEVER_REFUSED_BYTES)
        return SIZE_MAX;
    size_t all_bytes = ceiling_bytes;
    return all_bytes - MIN(growth_bytes * LEFT_FOR_OTHERS, all_bytes / LEFT_FOR_OTHERS);
}

static bool take(struct account_share *share, size_t wanted_bytes)
{
    size_t lacking_bytes = wanted_bytes - share->taken_bytes;
    size_t limit_bytes = limit_for(share, wanted_bytes);
    size_t before_bytes = held_bytes;
    do {
        if (before_bytes + lacking_bytes > limit_bytes)
            return false;
    } while (
        !atomic_compare_exchange_weak(&held_bytes, &before_bytes, before_bytes + lacking_bytes));
    if (share->leaving)
        leaving_bytes += lacking_bytes;
    share->taken_bytes = wanted_bytes;
    return true;
}

/* Under the lock. The share that loses the place has to think again. */
static bool claim_largest(const struct account_share *share)
{
    if (share->used_bytes >= LARGE_BYTES &&
        (!largest_waiting || share->used_bytes > largest_waiting->used_bytes)) {
        largest_waiting = share;
        pthread_cond_broadcast(&changed);
    }
    return largest_waiting == share;
}

/* Under the lock. How long in all the share may wait, as things stand. */
static int patience_ms(const struct account_share *share, size_t wanted_bytes)
{
    size_t limit_bytes = limit_for(share, wanted_bytes);
    if (wanted_bytes > limit_bytes)
        return 0;
    /* Read before held_bytes, which set_taken lowers first, or room could be missed. */
    size_t coming_bytes = leaving_bytes;
    if (held_bytes + wanted_bytes - share->taken_bytes <= limit_bytes + coming_bytes)
        return GIVE_BACK_MS;
    return claim_largest(share) ? GIVE_WAY_MS : 0;
}

static void start_leaving(struct account_share *share)
{
    if (!share->leaving)
        leaving_bytes += share->taken_bytes;
    share->leaving = true;
}

/* Shares that grow together run short together. Refusing them one at a time, and the largest last,
 * lets the rest finish in the room of those. */
static bool take_in_turn(struct account_share *share, size_t wanted_bytes)
{
    int64_t since_ms = clock_now_ms();
    pthread_mutex_lock(&lock);
    waiting_count++;
    while (!take(share, wanted_bytes)) {
        int64_t deadline_ms = since_ms + patience_ms(share, wanted_bytes);
        if (clock_now_ms() >= deadline_ms) {
            start_leaving(share);
            break;
        }
        struct timespec deadline = clock_timespec(deadline_ms);
        pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &deadline);
    }
    waiting_count--;
    if (largest_waiting == share)
        largest_waiting = NULL;
    pthread_mutex_unlock(&lock);
    return !share->leaving;
}

/* Takes from the account what the share lacks to use `more_bytes` more. */
static bool cover(struct account_share *share, size_t more_bytes)
{
    size_t wanted_bytes = share->used_bytes + MIN(more_bytes, SIZE_MAX / 4);
    if (wanted_bytes <= share->taken_bytes)
        return true;
    if (wanted_bytes > SHARE_MAX_BYTES && !share->exempt) {
        share->refusal = FAULT_TOO_LARGE;
        start_leaving(share);
        return false;
    }
    if (take(share, wanted_bytes) || (!share->leaving && take_in_turn(share, wanted_bytes)))
        return true;
    share->refusal = FAULT_QUEUE_FULL;
    return false;
}

static void set_taken(struct account_share *share, size_t taken_bytes)
{
    held_bytes += taken_bytes - share->taken_bytes;
    if (share->leaving)
        leaving_bytes += taken_bytes - share->taken_bytes;
    if (taken_bytes < share->taken_bytes && waiting_count > 0) {
        pthread_mutex_lock(&lock);
        pthread_cond_broadcast(&changed);
        pthread_mutex_unlock(&lock);
    }
    share->taken_bytes = taken_bytes;
}

static void add_used(struct account_share *share, size_t size_bytes)
{
    share->used_bytes += size_bytes;
    if (share->used_bytes > share->taken_bytes)
        set_taken(share, share->used_bytes);
}

/* A block that came from another thread was never charged here. */
static size_t drop_used(struct account_share *share, size_t size_bytes)
{
    size_bytes = MIN(size_bytes, share->used_bytes);
    share->used_bytes -= size_bytes;
    return size_bytes;
}

static size_t cost_bytes(void *block)
{
    return block ? malloc_usable_size(block) + sizeof(size_t) : 0;
}

void *account_realloc(void *block, size_t size_bytes)
{
    struct account_share *share = current;
    size_bytes = MAX(size_bytes, 1);
    if (!share)
        return realloc(block, size_bytes);
    size_t old_bytes = cost_bytes(block);
    if (size_bytes > old_bytes && !cover(share, size_bytes - old_bytes))
        return NULL;
    void *moved = realloc(block, size_bytes);
    if (moved) {
        drop_used(share, old_bytes);
        add_used(share, cost_bytes(moved));
    }
    return moved;
}

void *account_malloc(size_t size_bytes)
{
    return account_realloc(NULL, size_bytes);
}

void *account_calloc(size_t count, size_t each_bytes)
{
    size_t size_bytes = 0;
    if (__builtin_mul_overflow(count, each_bytes, &size_bytes) ||
        (current && !cover(current, size_bytes)))
        return NULL;
    void *block = calloc(count, each_bytes);
    if (current)
        add_used(current, cost_bytes(block));
    return block;
}

void account_disown(void *block)
{
    struct account_share *share = current;
    size_t size_bytes = share ? drop_used(share, cost_bytes(block)) : 0;
    if (size_bytes >= MAPPED_BLOCK_BYTES)
        set_taken(share, share->taken_bytes - size_bytes);
}

void account_free(void *block)
{
    account_disown(block);
    free(block);
}

static int cover_or_explain(size_t size_bytes, struct fault *fault)
{
    cover(current, size_bytes);
    return account_explain(fault) ? -1 : 0;
}

int account_charge(size_t size_bytes, struct fault *fault)
{
    if (!current)
        return 0;
    if (cover_or_explain(size_bytes, fault) < 0)
        return -1;
    add_used(current, size_bytes);
    return 0;
}

static void set_promised(struct account_share *share, size_t size_bytes)
{
    promised_bytes += size_bytes - share->promised_bytes;
    share->promised_bytes = size_bytes;
}

int account_reserve(size_t size_bytes, struct fault *fault)
{
    if (!current)
        return 0;
    if (cover_or_explain(size_bytes, fault) < 0)
        return -1;
    /* Small ones would only make every refusal's figures differ from the last. */
    set_promised(current, size_bytes >= LARGE_BYTES ? size_bytes : 0);
    return 0;
}

void account_settle(void)
{
    struct account_share *share = current;
    if (!share)
        return;
    if (share->taken_bytes - share->used_bytes >= LARGE_BYTES)
        malloc_trim(0);
    set_promised(share, 0);
    set_taken(share, share->used_bytes);
    share->settled_bytes = share->taken_bytes;
}

void account_close(void)
{
    current->used_bytes = 0;
    account_settle();
    current = NULL;
}

void account_exempt(void)
{
    if (current)
        current->exempt = true;
}

bool account_was_refused(void)
{
    return current && current->refusal != FAULT_NONE;
}

bool account_explain(struct fault *fault)
{
    struct account_share *share = current;
    if (!account_was_refused())
        return false;
    int64_t all_bytes = (int64_t)ceiling_bytes;
    if (share->refusal == FAULT_TOO_LARGE)
        fault_set(fault, FAULT_TOO_LARGE, "handling this request would take more than %s of memory",
                  size_format(SHARE_MAX_BYTES).text);
    else
        fault_set(fault, FAULT_QUEUE_FULL,
                  "the %s set aside for requests%s has no room for this one; try again shortly",
                  size_format(all_bytes).text,
                  all_bytes < CEILING_MAX_BYTES ? " while memory is short" : "");
    share->refusal = FAULT_NONE;
    share->exempt = true;
    return true;
}

struct account_state account_read(void)
{
    return (struct account_state){(int64_t)held_bytes, (int64_t)promised_bytes,
                                  (int64_t)ceiling_bytes};
}

/* The other half is for what grows beside the account: stacks, the kernel's socket buffers, and
 * other programs before the next reading. */
void account_follow(int64_t spare_bytes)
{
    int64_t half_bytes = (int64_t)held_bytes / 2 + spare_bytes / 2;
    ceiling_bytes = (size_t)MAX(MIN(half_bytes, CEILING_MAX_BYTES), CEILING_MIN_BYTES);
}
