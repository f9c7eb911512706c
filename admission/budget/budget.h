/* The decision: a pure function of the readings, the ledger and a need. */
#ifndef ADMISSION_BUDGET_BUDGET_H
#define ADMISSION_BUDGET_BUDGET_H

#include "admission/counters/counters.h"

enum term {
    TERM_GTT,
    TERM_VRAM,
    TERM_HOST,
    TERM_CGROUP,
    TERM_LIMIT,
    TERM_ALLOCATOR,
    TERM_COUNT
};

const char *term_name(enum term term);

/* Bytes by where they lie. */
struct pools {
    int64_t gtt_bytes, vram_bytes, host_bytes;
};

/* Bytes by the term that they count against. One byte may count against several. */
struct charge {
    int64_t bytes[TERM_COUNT];
};

struct budget_policy {
    enum engine_backend backend;
    bool integrated;
    int64_t gpu_reserve_bytes;
    int64_t host_reserve_bytes; /* -1: 3% of RAM, within 256 MiB and 4 GiB */
    int64_t memory_limit_bytes; /* -1: none */
};

enum side {
    SIDE_DEVICE,
    SIDE_HOST,
    SIDE_COUNT
};

/* What a refused allocation taught us about one side. */
struct allocator_cap {
    bool active;
    int64_t refused_need_bytes; /* smaller needs pass */
    int64_t short_bytes;
    int64_t baseline_bytes; /* the side's headroom at the time */
};

struct ledger {
    struct charge pending;  /* promised and not in the counters; for TERM_LIMIT, all of it */
    struct charge observed; /* promised and in the counters */
    struct charge leased;   /* the leases' part of both */
    struct charge daemon;   /* the daemon's own part of `pending` */
    struct allocator_cap caps[SIDE_COUNT];
};

struct term_figures {
    enum reading_state state; /* the rest holds only for READING_OK, and is out of date if late */
    int64_t total_bytes, free_bytes, reserve_bytes, pending_bytes, observed_bytes, leased_bytes;
    int64_t daemon_bytes;
    int64_t headroom_bytes; /* free - reserve - pending */
    int64_t ceiling_bytes;  /* the headroom if everyone else let go */
};

enum placement {
    PLACE_GTT,
    PLACE_VRAM,
    PLACE_VRAM_THEN_GTT, /* Vulkan on an APU */
};

struct budget {
    struct term_figures terms[TERM_COUNT];
    enum placement placement;
    bool vram_is_ram; /* an integrated GPU without amdgpu counters */
    bool on_gpu;
    bool lease;
    struct allocator_cap caps[SIDE_COUNT];
    struct readings readings;
};

/* The budget as a model sees it, or as a lease does: placed as HIP would, and in no cgroup. */
struct budget budget_compute(const struct budget_policy *policy, const struct readings *readings,
                             const struct ledger *ledger, bool lease);

/* Where a need would land if `vram_credit_bytes` more of the carve-out were free. */
struct pools budget_place(const struct budget *budget, struct need need, int64_t vram_credit_bytes);
struct charge budget_charge(const struct budget *budget, struct pools pools, bool lease);

struct headroom {
    bool known; /* not if a term that bears on it is late */
    int64_t bytes;
    enum term bound_by;
    bool late;
};

/* For more bytes on one side, by the counters alone, if `credit` came back. */
struct headroom budget_side_headroom(const struct budget *budget, enum side side,
                                     const struct charge *credit);
/* The size of the memory that models' buffers lie in, whoever uses it now and without
 * memory_limit, or 0 if no counter tells. */
int64_t budget_capacity_bytes(const struct budget *budget);
/* Whether any term is late. */
bool budget_is_late(const struct budget *budget);
/* For a new load, by every term. */
struct headroom budget_headroom(const struct budget *budget);
/* How far a side's cap is from lifting, if `credit` came back: 0 or less means that it has. */
int64_t budget_cap_short_bytes(const struct budget *budget, enum side side,
                               const struct charge *credit);

struct term_advice {
    char text[640]; /* "" if there is none */
};

/* Which setting of the host keeps a term's headroom low, and how to change it. */
struct term_advice budget_advise(const struct budget *budget, enum term term);

struct demand {
    struct need need;
    struct charge owned; /* the part that the asker is charged with already */
};

enum outcome {
    OUTCOME_FITS,
    OUTCOME_NO_ROOM,
    OUTCOME_UNKNOWN, /* no usable term covers it */
    OUTCOME_LATE,    /* a term that it is charged to is late, and is named by bound_by */
};

struct verdict {
    enum outcome outcome;
    struct pools placed;
    struct charge required;
    /* Of the term with the largest shortfall: over = required - headroom - evictable. */
    enum term bound_by;
    int64_t over_bytes, required_bytes, headroom_bytes, evictable_bytes;
    bool retryable; /* it would fit if everyone else let go */
};

/* `evictable` may be negative, to keep room for someone else. */
struct verdict budget_decide(const struct budget *budget, const struct demand *demand,
                             const struct charge *evictable);

/* The verdict on the load whose refused allocation has just set this side's cap. Makes the
 * allocator's term show that cap, whatever the other side has. */
struct verdict budget_blame_allocator(struct budget *budget, enum side side);

/* *sum += factor x *part */
void charge_add(struct charge *sum, const struct charge *part, int factor);

static inline int64_t need_side_bytes(struct need need, enum side side)
{
    return side == SIDE_DEVICE ? need.device_bytes : need.host_bytes;
}

#endif
