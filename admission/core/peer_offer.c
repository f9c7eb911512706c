/* The room that one host can put towards a split model. */
#include "admission/core/internal.h"

static int64_t usable_bytes(bool known, int64_t bytes)
{
    bytes = MAX(bytes, 0);
    return known ? MIN(bytes, SIZE_MAX_BYTES) : SIZE_MAX_BYTES;
}

static int64_t term_bytes(const struct budget *budget, enum term term, const struct charge *credit)
{
    return usable_bytes(budget->terms[term].state == READING_OK,
                        budget->terms[term].headroom_bytes + credit->bytes[term]);
}

static struct room room_with(const struct budget *budget, const struct charge *credit)
{
    struct headroom device = budget_side_headroom(budget, SIDE_DEVICE, credit);
    struct headroom host = budget_side_headroom(budget, SIDE_HOST, credit);
    int64_t memory_bytes = term_bytes(budget, TERM_HOST, credit);
    if (budget->on_gpu && budget->placement != PLACE_GTT && !budget->vram_is_ram)
        memory_bytes += term_bytes(budget, TERM_VRAM, credit);
    return (struct room){
        .device_bytes = budget->on_gpu ? usable_bytes(device.known, device.bytes) : 0,
        .host_bytes = usable_bytes(host.known, host.bytes),
        .total_bytes = MIN(memory_bytes, term_bytes(budget, TERM_LIMIT, credit)),
    };
}

static int64_t layers_bytes(const struct budget *budget, struct room room)
{
    return MIN(room.total_bytes, budget->on_gpu ? room.device_bytes : room.host_bytes);
}

struct room room_offer(const struct core *core, const struct asker *asker)
{
    struct budget budget = core_budget(core, false);
    if (budget_is_late(&budget))
        return (struct room){0};
    struct charge idle = room_idle_credit(core, &budget, asker);
    struct charge all = {0};
    for (int term = 0; term < TERM_ALLOCATOR; term++)
        all.bytes[term] = budget.terms[term].ceiling_bytes - budget.terms[term].headroom_bytes;
    struct room room = room_with(&budget, &idle);
    int64_t taken_bytes =
        layers_bytes(&budget, room_with(&budget, &all)) - layers_bytes(&budget, room);
    room.taken_bytes = MAX(taken_bytes, 0);
    return room;
}

struct room core_lending_room(const struct core *core)
{
    return room_offer(core, &(struct asker){.name = ""});
}
