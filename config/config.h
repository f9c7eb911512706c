/* Every setting, read from the INI file and the flags. A loaded config never changes. */
#ifndef CONFIG_CONFIG_H
#define CONFIG_CONFIG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "base/buf.h"
#include "base/fault.h"
#include "base/sampling.h"

enum {
    MODEL_NAME_MAX_BYTES = 255, /* of a section's name or an alias */
    MODEL_ADAPTERS_MAX = 8,
    MODEL_PEERS_MAX = 4,
    MODEL_STOPS_MAX = 32,
    MODEL_STOP_MAX_BYTES = 1024,
};

/* `items` is never NULL, and ends with NULL. */
struct text_list {
    char **items;
    size_t count;
};

enum {
    CONTEXT_TRAINED = -1
};

/* Text is never NULL: "" is unset. A choice is stored in lower case. */
struct model_settings {
    char *name; /* of its [model NAME] section; "" for the defaults */
    char *path;
    struct text_list alias;
    struct text_list command; /* an external engine's words; empty for a built-in one */
    int64_t device_bytes, host_bytes;
    char *ready_path;
    int64_t ready_timeout_ms;
    char *upstream_model;
    int32_t context;     /* 0: auto; or CONTEXT_TRAINED */
    int32_t min_context; /* 0: never shrink */
    int32_t parallel;    /* 0: auto */
    char *kv_layout;     /* auto, unified, split */
    char *kv_type;
    bool pinned, preload, listed;
    int64_t idle_ttl_ms; /* 0: stay */
    bool save_conversations;
    int32_t priority;
    int64_t max_wait_ms, max_pause_ms;
    int32_t batch_size, ubatch_size, threads, threads_batch; /* 0: the engine's choice */
    char *load_mode;                                         /* auto, buffered, direct */
    char *flash_attention;                                   /* auto, on, off */
    char *rope_scaling;                                      /* auto, none, linear, yarn */
    double rope_freq_base, rope_freq_scale;                  /* 0: the GGUF's */
    int32_t yarn_orig_context;
    char *speculation; /* auto, off */
    int32_t max_draft;
    char *draft_model;     /* an id, or an absolute path */
    struct text_list lora; /* "SCALE /path" */
    char *mmproj;          /* auto, none, or an absolute path */
    int32_t max_image_tokens, max_image_pixels;
    char *pooling;                /* auto, mean, cls, last, rank, none */
    struct text_list environment; /* NAME=value */
    struct text_list peers;       /* "http://host:port" */
    char *peer_key_file;
    int64_t peer_timeout_ms;

    /* The name's profile, which travels with each job. No engine depends on it. */
    char *chat_template;        /* a Jinja file */
    char *chat_template_kwargs; /* a JSON object */
    char *system_prompt;
    char *reasoning_effort; /* "auto": the request's or the template's */
    int32_t max_tokens;     /* 0: none */
    int32_t seed;           /* -1: random */
    struct text_list stop;
    bool truncate;
    struct sampling sampling; /* NAN: the GGUF's own */
};

static inline bool settings_declare_need(const struct model_settings *settings)
{
    return settings->device_bytes > 0 || settings->host_bytes > 0;
}

struct config {
    char *file;              /* that it was read from, or "" */
    int64_t generation;      /* how many reloads came before it */
    struct text_list listen; /* "127.0.0.1:8151" or "[::1]:8151": numeric, with a port */
    struct text_list models;
    struct text_list default_model;
    char *state_dir;
    char *api_key_file;
    bool allow_keyless; /* listen beyond loopback without a key */
    bool sandbox;
    struct text_list cors_origins;  /* "*" or scheme://host[:port], in lower case */
    struct text_list allowed_hosts; /* "*" or a name without a port, in lower case */
    char *backend;                  /* auto, hip, vulkan, cuda, cpu */
    char *gpu;                      /* a full lower-case PCI address */
    char *gpu_pool;                 /* auto, gtt, vram: where HIP allocates */
    int64_t gpu_reserve_bytes;
    int64_t host_reserve_bytes; /* -1: 3% of RAM, within 256 MiB and 4 GiB */
    int64_t memory_limit_bytes; /* -1: none */
    char *probe_root;
    char *lend_address; /* IPv4; unset: lend nothing */
    char *engine_program;
    char *log_level; /* error, warning, info, debug */
    int32_t max_queue;
    int32_t max_connections;
    int64_t client_timeout_ms;
    int64_t heartbeat_ms;
    int64_t header_wait_ms; /* until a stream that is still loading or queued gets its 200 */
    int64_t load_timeout_ms;
    int64_t decode_timeout_ms;
    int64_t release_timeout_ms; /* for an engine to exit, and again for its memory to come back */
    int64_t priority_hold_ms;   /* how long after use a model is safe from lower priorities */
    int64_t drain_timeout_ms;   /* for answers under way, when stopping */
    int64_t save_quota_bytes;
    int64_t save_timeout_ms;

    struct model_settings defaults;
    struct model_settings *sections; /* each complete, with the defaults filled in */
    size_t section_count;
};

enum config_action {
    CONFIG_RUN,
    CONFIG_CHECK,
    CONFIG_HELP,
    CONFIG_VERSION
};

/* Reads the flags and the file that --config names. A fault names the file, line and key, or the
 * flag. Paths come back absolute. For CONFIG_HELP and CONFIG_VERSION, the result is the defaults.
 */
struct config *config_load(int argc, char *const *argv, enum config_action *out_action,
                           struct fault *fault);

/* Reads the same flags and their file again. The settings that need a restart keep the values that
 * they have in `running`; the keys of those that differ are appended to `out_ignored`. */
struct config *config_reload(int argc, char *const *argv, const struct config *running,
                             struct buf *out_ignored, struct fault *fault);

/* FAULT_INVALID if other machines could reach `address` without a key. It is written as in
 * `listen`. */
int config_check_exposure(const struct config *config, const char *address, struct fault *fault);

/* Reference counting, from any thread. config_load returns the first reference.
 * config_unref accepts NULL. */
struct config *config_ref(struct config *config);
void config_unref(struct config *config);

void config_print_help(FILE *out);

#endif
