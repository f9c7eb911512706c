#include "engine/worker/plan/split.h"

#include "engine/worker/plan/plan.h"

enum {
    HERE = 0, /* the peers follow */
    HOSTS_MAX = 1 + ENGINE_PEERS_MAX,
    DRY_RUNS_MAX = 32,
};

struct host {
    struct room room;
    int64_t layers;
    int64_t over_bytes;
    bool full; /* it has been over, so it is offered no more */
};

struct split_search {
    struct host hosts[HOSTS_MAX];
    size_t count;
    int64_t layer_bytes; /* on average */
};

static int64_t room_for_layers_bytes(struct room room, struct need fixed, bool on_gpu)
{
    int64_t side_bytes =
        on_gpu ? room.device_bytes - fixed.device_bytes : room.host_bytes - fixed.host_bytes;
    return MAX(MIN(side_bytes, room.total_bytes - need_total_bytes(fixed)), 1);
}

/* Each peer gets one layer, and the rest go by room. */
static void share_by_room(struct split_search *search, const struct load *load, int64_t layers)
{
    const struct engine_split *split = &load->options->split;
    int64_t bytes[HOSTS_MAX] = {
        room_for_layers_bytes(split->room, plan_lender_need(load->options->backend), load->gpu)};
    int64_t sum_bytes = bytes[HERE];
    search->count = 1 + split->peer_count;
    search->hosts[HERE] = (struct host){.room = split->room, .layers = layers};
    for (size_t i = 1; i < search->count; i++) {
        const struct engine_peer *peer = &split->peers[i - 1];
        search->hosts[i].room = peer->room;
        bytes[i] = room_for_layers_bytes(peer->room, peer->lender, peer->on_gpu);
        sum_bytes += bytes[i];
    }
    for (size_t i = 1; i < search->count; i++) {
        search->hosts[i].layers = 1 + (layers - (int64_t)split->peer_count) * bytes[i] / sum_bytes;
        search->hosts[HERE].layers -= search->hosts[i].layers;
    }
}

static void weigh(struct split_search *search, const struct engine_plan_step *step)
{
    int64_t lent_bytes = 0;
    int64_t lent_layers = 0;
    for (size_t i = 0; i < search->count; i++) {
        struct host *host = &search->hosts[i];
        host->over_bytes =
            room_over_bytes(host->room, i == HERE ? step->total : step->shares[i - 1].total);
        host->full |= host->over_bytes > 0;
        lent_bytes += i == HERE ? 0 : step->shares[i - 1].stored_bytes;
        lent_layers += i == HERE ? 0 : host->layers;
    }
    search->layer_bytes = MAX(lent_bytes / MAX(lent_layers, 1), 1);
}

/* This host may also burden a full peer, so that a refusal is a peer's and counts every layer. */
static struct host *find_taker(struct split_search *search, size_t giver)
{
    struct host *best = NULL;
    for (size_t i = 0; i < search->count; i++) {
        struct host *host = &search->hosts[i];
        if (i != giver && (giver == HERE || !host->full) &&
            (!best || host->over_bytes < best->over_bytes))
            best = host;
    }
    return best;
}

/* False once no host that is over has anywhere to move a layer. */
static bool move_layers(struct split_search *search)
{
    for (size_t i = 0; i < search->count; i++) {
        struct host *giver = &search->hosts[i];
        struct host *taker = find_taker(search, i);
        int64_t movable = giver->layers - (i != HERE);
        if (giver->over_bytes <= 0 || movable == 0 || !taker)
            continue;
        int64_t bytes = i == HERE ? giver->over_bytes : MIN(giver->over_bytes, -taker->over_bytes);
        /* Layers differ in size, and a step too far could pass the only split that fits. */
        int64_t layers = MAX(bytes / search->layer_bytes * 3 / 4, 1);
        layers = MIN(layers, movable);
        giver->layers -= layers;
        taker->layers += layers;
        return true;
    }
    return false;
}

int split_plan(struct load *load, void (*note_work)(void), struct engine_plan *out,
               struct fault *fault)
{
    size_t peer_count = load->options->split.peer_count;
    struct llama_model *whole = load_dry_model(load, fault);
    if (!whole)
        return -1;
    load->layers = llama_model_n_layer(whole);
    llama_model_free(whole);
    if ((size_t)load->layers < peer_count)
        return fault_invalid(fault, "peers", "%d layers cannot be split over %zu peers",
                             load->layers, peer_count);

    struct split_search search = {0};
    share_by_room(&search, load, load->layers);
    int runs = 0;
    do {
        for (size_t i = 0; i < peer_count; i++)
            load->lent_layers[i] = (int32_t)search.hosts[i + 1].layers;
        if (plan_make(load, note_work, out, fault) < 0)
            return -1;
        weigh(&search, &out->steps[0]);
    } while (++runs < DRY_RUNS_MAX && move_layers(&search));
    return 0;
}
