/* A model's options, its plan, and what its engine reports once it is loaded. Pointers are
 * borrowed: from the sender's own data when it writes a message, and from the reader's frame when
 * one is read. */
#ifndef ENGINE_PROTOCOL_MODEL_H
#define ENGINE_PROTOCOL_MODEL_H

#include <stddef.h>

#include "engine/protocol/device.h"
#include "engine/protocol/files.h"
#include "engine/protocol/shape.h"

enum {
    ENGINE_PLAN_STEPS_MAX = 16 + ENGINE_SMALLER_SHAPES_MAX,
    ENGINE_SMALLEST_HALVED_CONTEXT = 2048,
    ENGINE_PEERS_MAX = 4,
    RPC_ENDPOINT_BYTES = 24, /* "192.168.100.200:65535" */
};

/* Another host's live RPC server. */
struct engine_peer {
    char endpoint[RPC_ENDPOINT_BYTES];
    bool on_gpu;
    struct need lender;
    struct room room;
};

/* The hosts that a model's layers are split over. With no peers, it all stays here. */
struct engine_split {
    struct room room; /* this host's */
    struct engine_peer peers[ENGINE_PEERS_MAX];
    size_t peer_count;
};

/* Where conversations outlast the engine. */
struct engine_saving {
    const char *state_dir; /* NULL: nowhere */
    uint64_t key;          /* changes whenever a saved state would be stale */
    int64_t quota_bytes, timeout_ms;
};

#define ENGINE_CONVERSATIONS_FOLDER "conversations" /* in state_dir */

/* The absolute paths that an engine must not read, each with its NUL. With none, it has no sandbox.
 */
struct engine_sandbox {
    const char *paths;
    size_t paths_bytes;
};

/* What a stopping engine does with its conversations. */
enum engine_stop_mode {
    ENGINE_STOP_MODE_DROP,
    ENGINE_STOP_MODE_SAVE,
    ENGINE_STOP_MODE_FLUSH, /* saves, and waits for the disk: a cgroup is charged for dirty pages */
    ENGINE_STOP_MODE_COUNT
};

/* A message of the engine's log that starts with this goes into the daemon's at the same level. */
#define ENGINE_NOTICE "notice: "

/* The types in options.def. */
#define OPTION_TYPE_INT int32_t
#define OPTION_TYPE_BYTE int32_t /* from 0 to 255 */
#define OPTION_TYPE_REAL double
#define OPTION_TYPE_BOOL bool
#define OPTION_TYPE_TEXT const char *
#define OPTION_TYPE_BACKEND enum engine_backend

struct engine_options {
    struct engine_files files;
#define OPTION(type, name, keys, value) OPTION_TYPE_##type name;
#include "engine/protocol/options.def"

    /* What to plan besides the shape above, largest first. The last of all is the basic one. */
    struct engine_shape smaller[ENGINE_SMALLER_SHAPES_MAX];
    size_t smaller_count;

    /* The rest says where it runs. An option of the model is a row of the table, never one here. */
    struct engine_saving saving;
    struct engine_sandbox sandbox;
    struct engine_split split;
    /* Not NULL: no model, but an RPC server on this IPv4 address. It is started with any
     * load_context but 0, and its engine_model has only `rpc_port`. */
    const char *lend_address;
};

/* The shape that a step of their plan has, or has halved the context of. */
static inline struct engine_shape engine_options_shape(const struct engine_options *options,
                                                       size_t step)
{
    size_t index = step < options->smaller_count ? step : options->smaller_count;
    if (index > 0)
        return options->smaller[index - 1];
#define FIELD(c_type, type, name) .name = options->name,
    return (struct engine_shape){ENGINE_SHAPE_FIELDS(FIELD)};
#undef FIELD
}

/* The same options with this shape alone. */
static inline struct engine_options engine_options_with(struct engine_options options,
                                                        struct engine_shape shape)
{
#define FIELD(c_type, type, name) options.name = shape.name;
    ENGINE_SHAPE_FIELDS(FIELD)
#undef FIELD
    options.smaller_count = 0;
    return options;
}

/* A peer's part of a split model. */
struct engine_share {
    int64_t layers;
    int64_t stored_bytes; /* weights and KV */
    int64_t compute_bytes;
    struct need total;
};

/* What one shape takes on this host. The parts add up to `total`. */
struct engine_plan_step {
    int32_t context;
    struct need total;
    struct need weights, kv, compute;
    struct need overhead; /* what a dry run misses: process, runtime, logits, caches */
    struct engine_share shares[ENGINE_PEERS_MAX];
};

/* Largest first: each shape; then the basic one with its context halved down to 2,048, and with
 * min_context in its place. With a projector, the basic shape comes twice, and the steps from the
 * second on leave the projector out. */
struct engine_plan {
    struct engine_plan_step steps[ENGINE_PLAN_STEPS_MAX];
    size_t step_count;
};

enum engine_task {
    ENGINE_TASK_GENERATE,
    ENGINE_TASK_EMBED,
    ENGINE_TASK_RERANK,
    ENGINE_TASK_COUNT_TOKENS, /* any model: tokenizes, with no context check */
    ENGINE_TASK_COUNT
};

/* A loaded model. */
struct engine_model {
    enum engine_task task; /* what it is for */
    int32_t context;       /* the most tokens of one sequence */
    int32_t layers, device_layers;
    struct need buffers; /* allocated now */
    int32_t rpc_port;
};

#endif
