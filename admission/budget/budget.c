#include "admission/budget/budget.h"

#include "base/units.h"

static const struct charge no_credit;

const char *term_name(enum term term)
{
    static const char *const names[] = {"gtt", "vram", "host", "cgroup", "limit", "allocator"};
    return names[term];
}

void charge_add(struct charge *sum, const struct charge *part, int factor)
{
    for (int term = 0; term < TERM_COUNT; term++)
        sum->bytes[term] += factor * part->bytes[term];
}

static struct term_figures figures(enum reading_state state, int64_t total_bytes,
                                   int64_t free_bytes, int64_t reserve_bytes)
{
    if (state != READING_OK && state != READING_LATE)
        return (struct term_figures){.state = state};
    return (struct term_figures){.state = state,
                                 .total_bytes = total_bytes,
                                 .free_bytes = MAX(free_bytes, 0),
                                 .reserve_bytes = reserve_bytes,
                                 .ceiling_bytes = total_bytes - reserve_bytes};
}

/* HIP's limits, where `hip`, can only lower what the counters show. */
static struct term_figures pool_figures(const struct readings *readings,
                                        const struct pool_reading *pool, bool hip,
                                        int64_t reserve_bytes)
{
    int64_t total_bytes = pool->total_bytes;
    if (hip && pool == &readings->gtt && readings->kfd_bank_bytes >= 0)
        total_bytes = MIN(total_bytes, readings->kfd_bank_bytes);
    if (pool == &readings->gtt && readings->ttm_limit_bytes > 0)
        total_bytes = MIN(total_bytes, readings->ttm_limit_bytes);
    int64_t free_bytes = total_bytes - pool->used_bytes;
    if (hip && readings->runtime.free_bytes >= 0)
        free_bytes = MIN(free_bytes, readings->runtime.free_bytes);
    bool late = hip && readings->late[COUNTERS_RUNTIME];
    return figures(late ? READING_LATE : pool->state, total_bytes, free_bytes, reserve_bytes);
}

static void add_device_terms(struct budget *budget, const struct budget_policy *policy)
{
    const struct readings *readings = &budget->readings;
    bool hip = budget->lease || policy->backend != ENGINE_BACKEND_VULKAN;
    if (readings->gtt.state == READING_ABSENT && readings->vram.state == READING_ABSENT) {
        /* With no GPU in sight, a lease's device bytes can only come out of RAM. */
        budget->placement = budget->on_gpu ? PLACE_VRAM : PLACE_GTT;
        budget->vram_is_ram = policy->integrated;
        struct engine_memory runtime = readings->runtime;
        enum reading_state state = runtime.free_bytes < 0 ? READING_UNREADABLE : READING_OK;
        if (budget->on_gpu)
            budget->terms[TERM_VRAM] =
                figures(readings->late[COUNTERS_RUNTIME] ? READING_LATE : state,
                        MAX(runtime.total_bytes, runtime.free_bytes), runtime.free_bytes,
                        policy->gpu_reserve_bytes);
        return;
    }
    if (hip)
        budget->placement = readings->hip_uses_gtt ? PLACE_GTT : PLACE_VRAM;
    else
        budget->placement = readings->apu ? PLACE_VRAM_THEN_GTT : PLACE_VRAM;
    if (budget->placement != PLACE_VRAM)
        budget->terms[TERM_GTT] =
            pool_figures(readings, &readings->gtt, hip, policy->gpu_reserve_bytes);
    /* A carve-out that spills into GTT needs no reserve of its own. */
    if (budget->placement != PLACE_GTT)
        budget->terms[TERM_VRAM] =
            pool_figures(readings, &readings->vram, hip,
                         budget->placement == PLACE_VRAM ? policy->gpu_reserve_bytes : 0);
}

static void add_host_terms(struct budget *budget, const struct budget_policy *policy)
{
    const struct readings *readings = &budget->readings;
    int64_t reserve_bytes = policy->host_reserve_bytes;
    if (reserve_bytes < 0) {
        reserve_bytes = MAX(readings->host.total_bytes * 3 / 100, 256 * MIB);
        reserve_bytes = MIN(reserve_bytes, 4 * GIB);
    }
    budget->terms[TERM_HOST] =
        figures(readings->host.state, readings->host.total_bytes,
                readings->host.available_bytes - readings->host.cma_bytes, reserve_bytes);
    budget->terms[TERM_HOST].ceiling_bytes -= readings->host.cma_bytes;

    int64_t held_bytes = MAX(readings->cgroup.usage_bytes - readings->cgroup.clean_cache_bytes, 0);
    budget->terms[TERM_CGROUP] = figures(readings->cgroup.state, readings->cgroup.limit_bytes,
                                         readings->cgroup.limit_bytes - held_bytes, 0);
    budget->terms[TERM_CGROUP].ceiling_bytes = readings->cgroup.lowest_limit_bytes;

    int64_t limit_bytes = policy->memory_limit_bytes;
    budget->terms[TERM_LIMIT] =
        figures(limit_bytes < 0 ? READING_UNLIMITED : READING_OK, limit_bytes, limit_bytes, 0);
}

/* Shown as the most that the tightest cap would let the need that it refused have. */
static void add_allocator_term(struct budget *budget)
{
    struct term_figures *term = &budget->terms[TERM_ALLOCATOR];
    term->state = READING_UNLIMITED;
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        int64_t short_bytes = budget_cap_short_bytes(budget, side, &no_credit);
        int64_t refused_bytes = budget->caps[side].refused_need_bytes;
        int64_t headroom_bytes = refused_bytes - short_bytes;
        if (short_bytes > 0 && (term->state != READING_OK || headroom_bytes < term->headroom_bytes))
            *term = (struct term_figures){.state = READING_OK,
                                          .total_bytes = refused_bytes,
                                          .headroom_bytes = headroom_bytes};
    }
}

struct budget budget_compute(const struct budget_policy *policy, const struct readings *readings,
                             const struct ledger *ledger, bool lease)
{
    struct budget budget = {.on_gpu = policy->backend != ENGINE_BACKEND_CPU,
                            .lease = lease,
                            .caps = {ledger->caps[SIDE_DEVICE], ledger->caps[SIDE_HOST]},
                            .readings = *readings};
    add_device_terms(&budget, policy);
    add_host_terms(&budget, policy);
    for (int i = 0; i < TERM_ALLOCATOR; i++) {
        struct term_figures *term = &budget.terms[i];
        term->pending_bytes = ledger->pending.bytes[i];
        term->observed_bytes = ledger->observed.bytes[i];
        term->leased_bytes = ledger->leased.bytes[i];
        term->daemon_bytes = ledger->daemon.bytes[i];
        term->headroom_bytes = term->free_bytes - term->reserve_bytes - term->pending_bytes;
    }
    add_allocator_term(&budget);
    return budget;
}

static int64_t carve_out_room_bytes(const struct budget *budget, int64_t credit_bytes)
{
    const struct term_figures *vram = &budget->terms[TERM_VRAM];
    return vram->state == READING_OK ? MAX(vram->headroom_bytes + credit_bytes, 0) : 0;
}

struct pools budget_place(const struct budget *budget, struct need need, int64_t vram_credit_bytes)
{
    struct pools pools = {.host_bytes = need.host_bytes};
    if (budget->placement == PLACE_VRAM)
        pools.vram_bytes = need.device_bytes;
    if (budget->placement == PLACE_VRAM_THEN_GTT)
        pools.vram_bytes = MIN(need.device_bytes, carve_out_room_bytes(budget, vram_credit_bytes));
    pools.gtt_bytes = need.device_bytes - pools.vram_bytes;
    return pools;
}

struct charge budget_charge(const struct budget *budget, struct pools pools, bool lease)
{
    int64_t in_ram_bytes = pools.gtt_bytes + (budget->vram_is_ram ? pools.vram_bytes : 0);
    return (struct charge){{
        [TERM_GTT] = pools.gtt_bytes,
        [TERM_VRAM] = pools.vram_bytes,
        [TERM_HOST] = pools.host_bytes + in_ram_bytes,
        [TERM_CGROUP] = lease ? 0 : pools.host_bytes,
        [TERM_LIMIT] = pools.gtt_bytes + pools.vram_bytes + pools.host_bytes,
    }};
}

static void tighten(struct headroom *headroom, const struct budget *budget, enum term term,
                    const struct charge *credit)
{
    int64_t bytes = budget->terms[term].headroom_bytes + credit->bytes[term];
    if (headroom->late || budget->terms[term].state == READING_LATE)
        *headroom = (struct headroom){.late = true};
    else if (budget->terms[term].state == READING_OK &&
             (!headroom->known || bytes < headroom->bytes))
        *headroom = (struct headroom){.known = true, .bytes = bytes, .bound_by = term};
}

/* 0 stands for no bound. */
static int64_t least_known(int64_t one_bytes, int64_t other_bytes)
{
    return one_bytes && other_bytes ? MIN(one_bytes, other_bytes) : MAX(one_bytes, other_bytes);
}

int64_t budget_capacity_bytes(const struct budget *budget)
{
    const struct term_figures *terms = budget->terms;
    int64_t ram_bytes = terms[TERM_HOST].total_bytes;
    if (!budget->on_gpu) {
        bool limited = terms[TERM_CGROUP].state == READING_OK;
        return least_known(ram_bytes, limited ? terms[TERM_CGROUP].ceiling_bytes : 0);
    }
    if (budget->vram_is_ram)
        return least_known(terms[TERM_VRAM].total_bytes, ram_bytes);
    int64_t gtt_bytes = terms[TERM_GTT].total_bytes;
    return terms[TERM_VRAM].total_bytes + (gtt_bytes ? least_known(gtt_bytes, ram_bytes) : 0);
}

bool budget_is_late(const struct budget *budget)
{
    bool late = false;
    for (enum term term = 0; term < TERM_COUNT; term++)
        late |= budget->terms[term].state == READING_LATE;
    return late;
}

struct headroom budget_side_headroom(const struct budget *budget, enum side side,
                                     const struct charge *credit)
{
    struct headroom headroom = {0};
    if (side == SIDE_HOST) {
        tighten(&headroom, budget, TERM_HOST, credit);
        tighten(&headroom, budget, TERM_CGROUP, credit);
        return headroom;
    }
    tighten(&headroom, budget, budget->placement == PLACE_VRAM ? TERM_VRAM : TERM_GTT, credit);
    if (budget->placement != PLACE_VRAM || budget->vram_is_ram)
        tighten(&headroom, budget, TERM_HOST, credit);
    int64_t carve_out_bytes = carve_out_room_bytes(budget, credit->bytes[TERM_VRAM]);
    if (budget->placement == PLACE_VRAM_THEN_GTT && carve_out_bytes > 0)
        headroom.bytes = MAX(headroom.bytes, 0) + carve_out_bytes;
    return headroom;
}

struct headroom budget_headroom(const struct budget *budget)
{
    struct headroom headroom = budget_side_headroom(budget, SIDE_HOST, &no_credit);
    /* Every load has some host bytes, so a full host binds even a load in the carve-out. */
    bool host_is_full = headroom.known && headroom.bytes <= 0;
    if (!headroom.late && (budget->on_gpu || budget->lease)) {
        struct headroom device = budget_side_headroom(budget, SIDE_DEVICE, &no_credit);
        if (device.late || (device.known && (!host_is_full || device.bytes < headroom.bytes)))
            headroom = device;
    }
    tighten(&headroom, budget, TERM_LIMIT, &no_credit);
    tighten(&headroom, budget, TERM_ALLOCATOR, &no_credit);
    return headroom;
}

int64_t budget_cap_short_bytes(const struct budget *budget, enum side side,
                               const struct charge *credit)
{
    const struct allocator_cap *cap = &budget->caps[side];
    if (!cap->active)
        return 0;
    struct headroom headroom = budget_side_headroom(budget, side, credit);
    return cap->short_bytes - (headroom.known ? headroom.bytes - cap->baseline_bytes : 0);
}

static void weigh(struct verdict *verdict, enum term term, int64_t required_bytes,
                  int64_t headroom_bytes, int64_t evictable_bytes)
{
    int64_t over_bytes = required_bytes - headroom_bytes - evictable_bytes;
    if (verdict->outcome != OUTCOME_UNKNOWN && over_bytes <= verdict->over_bytes)
        return;
    verdict->outcome = over_bytes > 0 ? OUTCOME_NO_ROOM : OUTCOME_FITS;
    verdict->bound_by = term;
    verdict->over_bytes = over_bytes;
    verdict->required_bytes = required_bytes;
    verdict->headroom_bytes = headroom_bytes;
    verdict->evictable_bytes = evictable_bytes;
}

static void weigh_caps(struct verdict *verdict, const struct budget *budget, struct need need,
                       const struct charge *evictable)
{
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        int64_t required_bytes = need_side_bytes(need, side);
        int64_t short_bytes = budget_cap_short_bytes(budget, side, &no_credit);
        if (short_bytes > 0 && required_bytes >= budget->caps[side].refused_need_bytes)
            weigh(verdict, TERM_ALLOCATOR, required_bytes, required_bytes - short_bytes,
                  short_bytes - budget_cap_short_bytes(budget, side, evictable));
    }
}

static bool fits_alone(const struct budget *budget, struct need need)
{
    const struct term_figures *vram = &budget->terms[TERM_VRAM];
    struct pools pools = budget_place(budget, need, vram->ceiling_bytes - vram->headroom_bytes);
    struct charge charge = budget_charge(budget, pools, budget->lease);
    for (int i = 0; i < TERM_ALLOCATOR; i++)
        if (budget->terms[i].state == READING_OK && charge.bytes[i] > 0 &&
            charge.bytes[i] > budget->terms[i].ceiling_bytes)
            return false;
    return true;
}

struct verdict budget_decide(const struct budget *budget, const struct demand *demand,
                             const struct charge *evictable)
{
    struct verdict verdict = {.outcome = OUTCOME_UNKNOWN};
    verdict.placed = budget_place(budget, demand->need,
                                  evictable->bytes[TERM_VRAM] + demand->owned.bytes[TERM_VRAM]);
    struct charge charge = budget_charge(budget, verdict.placed, budget->lease);
    bool asks = false;
    for (enum term term = 0; term < TERM_ALLOCATOR; term++) {
        int64_t required_bytes = MAX(charge.bytes[term] - demand->owned.bytes[term], 0);
        verdict.required.bytes[term] = required_bytes;
        if (required_bytes > 0 && budget->terms[term].state == READING_LATE)
            return (struct verdict){.outcome = OUTCOME_LATE, .bound_by = term, .retryable = true};
        bool usable = budget->terms[term].state == READING_OK;
        asks |= required_bytes > 0 && (usable || term != TERM_LIMIT);
        if (required_bytes > 0 && usable)
            weigh(&verdict, term, required_bytes, budget->terms[term].headroom_bytes,
                  evictable->bytes[term]);
    }
    if (!asks)
        verdict.outcome = OUTCOME_FITS;
    else if (verdict.outcome != OUTCOME_UNKNOWN)
        weigh_caps(&verdict, budget, demand->need, evictable);
    verdict.retryable = verdict.outcome == OUTCOME_FITS || fits_alone(budget, demand->need);
    return verdict;
}

struct verdict budget_blame_allocator(struct budget *budget, enum side side)
{
    const struct allocator_cap *cap = &budget->caps[side];
    int64_t headroom_bytes = cap->refused_need_bytes - cap->short_bytes;
    budget->terms[TERM_ALLOCATOR] = (struct term_figures){.state = READING_OK,
                                                          .total_bytes = cap->refused_need_bytes,
                                                          .headroom_bytes = headroom_bytes};
    struct verdict verdict = {.outcome = OUTCOME_UNKNOWN, .retryable = true};
    weigh(&verdict, TERM_ALLOCATOR, cap->refused_need_bytes, headroom_bytes, 0);
    return verdict;
}
