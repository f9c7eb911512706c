#include "admission/catalog/shapes.h"

#include <string.h>

#include "base/units.h"
#include "base/util.h"

/* A smaller model is one of several, which writes titles or drafts. */
#define LEAST_WEIGHTS_BYTES (256 * MIB)
/* The reserves, the runtime, and the rest of a basic need that the weights and cache leave out. */
#define UNCOUNTED_BYTES (4 * GIB)

enum {
    UNTRAINED_CONTEXT = 4096, /* for a file that gives no length */
    BASIC_SLOTS = 4,
    BASIC_UBATCH = 512,
    AGENT_SLOTS = 8,
    STREAM_SLOTS = 32,
    AGENT_CONTEXT = 131072,
    CONTEXT_MAX = 262144,
    MEMORY_PER_EXTRA_BYTE = 10,
    MEMORY_PER_STRETCHED_BYTE = 7, /* where only that gives agents their context and slots */
    EXTRA_PER_WEIGHT_BYTE = 4,
    /* These are fitted to the plans of hybrid, sliding-window and dense models. */
    ACTIVATION_BYTES_PER_WIDTH = 96, /* for each token of a micro-batch */
    MASK_BYTES = 3,                  /* for each cell and such token, on each side */
    RECORD_BYTES_PER_CELL = 320,
    CHECKPOINTS_PER_SLOT = 3, /* past the basic slots */
    WEIGHTS_PER_CHECKPOINT_BYTE = 4,
};

struct chooser {
    const struct model_settings *settings;
    const struct model_info *info;
    const struct engine_device *device;
    struct engine_shape basic; /* with what drafting takes */
    double usual_bytes;        /* of a tenth of the memory, what that leaves */
};

static bool is_large(const struct chooser *chooser)
{
    return chooser->info->file_bytes >= LEAST_WEIGHTS_BYTES;
}

/* A micro-batch reads every expert once, so a mixture of experts gains from a wide one. On an APU,
 * Vulkan loses more than that gains past 1,024 tokens, and with a dense model past 256. */
static int32_t fastest_ubatch(const struct chooser *chooser)
{
    bool has_experts = chooser->info->experts > 1;
    if (chooser->device->backend == ENGINE_BACKEND_CPU || !is_large(chooser))
        return BASIC_UBATCH;
    if (chooser->device->backend == ENGINE_BACKEND_VULKAN && chooser->device->integrated)
        return has_experts ? 1024 : 256;
    return has_experts ? 2048 : BASIC_UBATCH;
}

/* An external engine's command fixes its shape, and a model that embeds keeps no conversations. */
static bool converses(const struct chooser *chooser)
{
    return !chooser->settings->command.count &&
           strcmp(model_info_pooling(chooser->info, chooser->settings->pooling), "none") == 0;
}

bool shapes_may_draft(const struct model_settings *settings, const struct model_info *info)
{
#ifdef HAVE_LLAMA_BATCH_EXT
    return settings->max_draft && !settings->peers.count &&
           converses(&(struct chooser){.settings = settings, .info = info}) &&
           strcmp(settings->speculation, "off") != 0;
#else
    (void)settings, (void)info;
    return false;
#endif
}

static struct engine_shape with_drafts(const struct chooser *chooser, struct engine_shape shape)
{
    const struct model_settings *settings = chooser->settings;
    if (!shapes_may_draft(settings, chooser->info))
        return shape;
    shape.head = chooser->info->has_head;
    if (shape.head || (*settings->draft_model && chooser->info->recurrent_layers))
        shape.rollback_tokens = MIN(ENGINE_ROLLBACK_TOKENS, settings->max_draft);
    return shape;
}

static int32_t basic_context(const struct chooser *chooser)
{
    int32_t wanted = chooser->settings->context;
    int32_t trained = chooser->info->trained_context;
    if (!trained)
        return wanted > 0 ? wanted : UNTRAINED_CONTEXT;
    if (wanted <= 0)
        return wanted == CONTEXT_TRAINED ? trained : MIN(trained, BASIC_CONTEXT_MAX);
    /* An encoder's table of positions ends at its trained length. */
    return chooser->info->is_encoder && !chooser->settings->command.count ? MIN(wanted, trained)
                                                                          : wanted;
}

static struct engine_shape basic_shape(const struct chooser *chooser)
{
    const struct model_settings *settings = chooser->settings;
    int32_t ubatch = converses(chooser) ? MIN(fastest_ubatch(chooser), BASIC_UBATCH) : BASIC_UBATCH;
    return (struct engine_shape){
        .context = basic_context(chooser),
        .parallel = settings->parallel ? settings->parallel : BASIC_SLOTS,
        .ubatch_size = settings->ubatch_size ? settings->ubatch_size : ubatch,
        .kv_per_slot = strcmp(settings->kv_layout, "split") == 0,
    };
}

static double value_bytes(const char *kv_type)
{
    if (kv_type[0] == 'f' || kv_type[0] == 'b')
        return strcmp(kv_type, "f32") == 0 ? 4 : 2;
    /* A quantised type names its bits, and a block's scale adds up to one more. */
    return (kv_type[strcspn(kv_type, "458")] - '0' + 1) / 8.0;
}

static double weights_bytes(const struct model_info *info)
{
    return (double)(info->file_bytes - info->table_bytes);
}

/* The slots' windows and recurrent states, and the checkpoints of those. */
static double states_bytes(const struct chooser *chooser, struct engine_shape shape)
{
    const struct model_info *info = chooser->info;
    double recurrent_bytes = (double)info->state_values * sizeof(float);
    double one_bytes = recurrent_bytes + (double)info->window_tokens * (double)info->window_values *
                                             value_bytes(chooser->settings->kv_type);
    double checkpoint_bytes =
        one_bytes * CHECKPOINTS_PER_SLOT * MAX(shape.parallel - BASIC_SLOTS, 0);
    return (one_bytes + recurrent_bytes * shape.rollback_tokens) * shape.parallel +
           MIN(checkpoint_bytes, weights_bytes(info) / WEIGHTS_PER_CHECKPOINT_BYTE);
}

/* The part of a need that depends on the shape, from the header alone. */
static double estimate_bytes(const struct chooser *chooser, struct engine_shape shape)
{
    const struct model_info *info = chooser->info;
    bool attends = info->lasting_values || info->window_values;
    double cells = attends ? (double)engine_shape_cells(shape) : 0;
    double values = cells * (double)info->lasting_values;
    /* A head is one more layer that attends. */
    if (shape.head && !info->window_tokens)
        values +=
            cells * (double)info->lasting_values / MAX(info->layers - info->recurrent_layers, 1);
    int sides = chooser->device->backend == ENGINE_BACKEND_CPU ? 1 : 2;
    /* The plan of a model with a recurrent state allows for a graph for each two slots. */
    double graphs = info->recurrent_layers ? MAX(shape.parallel / 2, 1) : 1;
    double activation_bytes = (double)info->embedding_width * ACTIVATION_BYTES_PER_WIDTH * graphs;
    double mask_bytes = attends ? (double)shape.context * MASK_BYTES * sides : 0;
    return values * value_bytes(chooser->settings->kv_type) + cells * RECORD_BYTES_PER_CELL +
           states_bytes(chooser, shape) + MAX(activation_bytes, mask_bytes) * shape.ubatch_size +
           (shape.head ? mask_bytes * BASIC_UBATCH : 0);
}

static double extra_bytes(const struct chooser *chooser, struct engine_shape shape)
{
    return estimate_bytes(chooser, shape) - estimate_bytes(chooser, chooser->basic);
}

struct growth {
    const struct chooser *chooser;
    double allowance_bytes;
    struct engine_shape shape;
};

/* Sets one field of the shape, if the allowance covers that. */
static bool try_value(struct growth *growth, int32_t *field, int32_t value)
{
    int32_t old = *field;
    *field = value;
    bool affordable = engine_shape_cells(growth->shape) <= DRY_RUN_COVERED_CELLS &&
                      extra_bytes(growth->chooser, growth->shape) <= growth->allowance_bytes;
    *field = affordable ? value : old;
    return affordable;
}

/* A slot with no state or window of its own costs next to nothing, and a GPU answers many streams
 * almost as fast as one. */
static void grow_slots(struct growth *growth)
{
    const struct chooser *chooser = growth->chooser;
    if (chooser->settings->parallel || !try_value(growth, &growth->shape.parallel, AGENT_SLOTS))
        return;
    if (chooser->device->backend != ENGINE_BACKEND_CPU && !growth->shape.kv_per_slot &&
        !chooser->info->recurrent_layers && !chooser->info->window_tokens)
        try_value(growth, &growth->shape.parallel, STREAM_SLOTS);
}

static void grow_context(struct growth *growth, int32_t most)
{
    int32_t context = MIN(most, growth->chooser->info->trained_context);
    while (!growth->chooser->settings->context && context > growth->shape.context &&
           !try_value(growth, &growth->shape.context, context))
        context = (context - 1) / BASIC_CONTEXT_MAX * BASIC_CONTEXT_MAX;
}

static int32_t agent_context(const struct chooser *chooser)
{
    return MIN(AGENT_CONTEXT, chooser->info->trained_context);
}

/* All of it goes before further slots, whose conversations can wait on disk. A part does not. */
static void grow_for_agents(struct growth *growth)
{
    int32_t context = agent_context(growth->chooser);
    if (!growth->chooser->settings->context && context > growth->shape.context)
        try_value(growth, &growth->shape.context, context);
    grow_slots(growth);
    grow_context(growth, AGENT_CONTEXT);
}

static void grow_ubatch(struct growth *growth)
{
    const struct model_settings *settings = growth->chooser->settings;
    for (int32_t size = fastest_ubatch(growth->chooser);
         !settings->ubatch_size && size > growth->shape.ubatch_size; size /= 2)
        if (!settings->batch_size || size <= settings->batch_size)
            try_value(growth, &growth->shape.ubatch_size, size);
}

/* With a cache for each slot, no answer reads another's cells. A `context` that is set stays the
 * size of one pool. Each gap between busy slots then costs a pass, and only a model with no
 * recurrent state can fill its gaps. */
static void split_if_affordable(struct growth *growth)
{
    const struct model_settings *settings = growth->chooser->settings;
    if (settings->context || strcmp(settings->kv_layout, "auto") != 0 ||
        growth->shape.context < agent_context(growth->chooser) || growth->shape.parallel == 1 ||
        growth->chooser->info->recurrent_layers)
        return;
    growth->shape.kv_per_slot = true;
    growth->shape.kv_per_slot = try_value(growth, &growth->shape.parallel, growth->shape.parallel);
}

/* Spends the allowance on what agents miss most, first. */
static struct engine_shape largest_shape(const struct chooser *chooser, double allowance_bytes)
{
    struct growth growth = {chooser, allowance_bytes, chooser->basic};
    grow_for_agents(&growth);
    grow_ubatch(&growth);
    /* The rest gets neither a stretched allowance, nor what drafting has taken of a usual one. */
    growth.allowance_bytes = MIN(allowance_bytes, chooser->usual_bytes);
    split_if_affordable(&growth);
    grow_context(&growth, CONTEXT_MAX);
    return growth.shape;
}

static void lower(struct allowance *allowance, double bytes, const char *cause)
{
    if (bytes < (double)allowance->bytes)
        *allowance = (struct allowance){(int64_t)MAX(bytes, 0), cause};
}

static struct allowance allow(const struct chooser *chooser, int64_t memory_bytes,
                              struct allowance allowance)
{
    if (!converses(chooser))
        return (struct allowance){0, "the model keeps no conversations"};
    if (!is_large(chooser))
        return (struct allowance){0, "the model is smaller than 256 MiB"};
    if (!memory_bytes)
        return (struct allowance){0, "the size of the memory is unknown"};
    lower(&allowance, weights_bytes(chooser->info) * EXTRA_PER_WEIGHT_BYTE,
          "four times the model's weights");
    lower(&allowance,
          (double)(memory_bytes - UNCOUNTED_BYTES) - weights_bytes(chooser->info) -
              estimate_bytes(chooser, chooser->basic),
          "the model leaves no more of the memory");
    return allowance;
}

/* 0 without an agent's context, 1 with it, and 2 with slots for eight agents too. */
static int promises_kept(const struct chooser *chooser, struct allowance allowance)
{
    struct growth growth = {chooser, (double)allowance.bytes, chooser->basic};
    grow_for_agents(&growth);
    if (growth.shape.context < agent_context(chooser))
        return 0;
    return growth.shape.parallel < AGENT_SLOTS ? 1 : 2;
}

static struct allowance choose_allowance(const struct chooser *chooser, int64_t memory_bytes)
{
    struct allowance usual = {memory_bytes / MEMORY_PER_EXTRA_BYTE,
                              "a tenth of the memory that models can have"};
    struct allowance stretched = {memory_bytes / MEMORY_PER_STRETCHED_BYTE,
                                  "a seventh of the memory that models can have, since a tenth is "
                                  "too little for agents' context and slots"};
    usual = allow(chooser, memory_bytes, usual);
    stretched = allow(chooser, memory_bytes, stretched);
    return promises_kept(chooser, stretched) > promises_kept(chooser, usual) ? stretched : usual;
}

struct shapes shapes_choose(const struct model_settings *settings, const struct model_info *info,
                            const struct engine_device *device, int64_t memory_bytes)
{
    struct chooser chooser = {settings, info, device, {0}, 0};
    struct engine_shape basic = basic_shape(&chooser);
    chooser.basic = with_drafts(&chooser, basic);
    double drafting_bytes =
        estimate_bytes(&chooser, chooser.basic) - estimate_bytes(&chooser, basic);
    chooser.usual_bytes = (double)memory_bytes / MEMORY_PER_EXTRA_BYTE - drafting_bytes;
    struct shapes shapes = {.allowance = choose_allowance(&chooser, memory_bytes),
                            .drafts = !engine_shape_equals(chooser.basic, basic)};
    /* Each has at most half of the extra of the one before. */
    double left_bytes = (double)shapes.allowance.bytes;
    while (left_bytes > 0 && shapes.count + shapes.drafts < ENGINE_SMALLER_SHAPES_MAX) {
        struct engine_shape shape = largest_shape(&chooser, left_bytes);
        if (engine_shape_equals(shape, chooser.basic) ||
            (shapes.count && engine_shape_equals(shape, shapes.items[shapes.count - 1])))
            break;
        shapes.items[shapes.count++] = shape;
        left_bytes = extra_bytes(&chooser, shape) / 2;
    }
    if (shapes.drafts)
        shapes.items[shapes.count++] = chooser.basic;
    shapes.items[shapes.count++] = basic;
    return shapes;
}
