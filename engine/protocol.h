/* What the daemon and roomd-engine say to each other. frame.h turns these into bytes.
 *
 * Pointers in these structs are borrowed: from the sender's own data when it writes a message,
 * and from the reader's frame when one is read. */
#ifndef ENGINE_PROTOCOL_H
#define ENGINE_PROTOCOL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/fault.h"

enum {
    ENGINE_JOBS_MAX = 1024,    /* open jobs of one engine */
    ENGINE_PROMPTS_MAX = 2048, /* prompts of one job */
    ENGINE_CHOICES_MAX = 128,  /* prompts x choices of one generation */
    ENGINE_GRAMMAR_MAX_BYTES = 1 << 20,
    ENGINE_STOPS_MAX = 64,
    ENGINE_STOP_MAX_BYTES = 1024,
    ENGINE_TOP_LOGPROBS_MAX = 20,
    ENGINE_PLAN_STEPS_MAX = 16,
    ENGINE_SMALLEST_HALVED_CONTEXT = 2048,
    PCI_ADDRESS_BYTES = 16, /* "0000:c5:00.0" */
    ENGINE_PEERS_MAX = 4,
    RPC_ENDPOINT_BYTES = 24, /* "192.168.100.200:65535" */
};

/* ---- The device ---- */

enum engine_backend {
    ENGINE_BACKEND_AUTO,
    ENGINE_BACKEND_HIP,
    ENGINE_BACKEND_VULKAN,
    ENGINE_BACKEND_CUDA,
    ENGINE_BACKEND_CPU,
    ENGINE_BACKEND_COUNT
};

/* "auto", "hip", "vulkan", "cuda" or "cpu". */
const char *engine_backend_name(enum engine_backend backend);

/* The GPU runtime's own view of its memory. */
struct engine_memory {
    int64_t total_bytes; /* -1 if unknown; not always a bound on free_bytes */
    int64_t free_bytes;  /* -1 if unknown; under HIP, the least of HSA's, HIP's and ggml's */
};

struct need {
    int64_t device_bytes;
    int64_t host_bytes;
};

static inline int64_t need_total_bytes(struct need need)
{
    return need.device_bytes + need.host_bytes;
}

static inline struct need need_add(struct need a, struct need b)
{
    return (struct need){a.device_bytes + b.device_bytes, a.host_bytes + b.host_bytes};
}

/* The largest need that a host would admit. */
struct room {
    int64_t device_bytes, host_bytes, total_bytes;
    int64_t taken_bytes; /* what it would gain if everyone else let go */
};

/* How far a need passes the room; 0 or less if it fits. */
int64_t room_over_bytes(struct room room, struct need need);

/* Whether a Vulkan device of this name is a program on the CPU. */
bool engine_device_is_software(const char *name);

/* What a probe chose, and why. */
struct engine_device {
    enum engine_backend backend; /* never AUTO */
    char pci[PCI_ADDRESS_BYTES]; /* "" on the CPU, or where the backend does not say */
    char name[128];
    char architecture[32]; /* "gfx1151", or "" */
    bool integrated;
    char reason[768];  /* why this backend, and why not each one preferred to it */
    char runtime[128]; /* changes whenever libllama or the backend's library does */
    struct engine_memory memory;
    struct need dry_run;  /* a ceiling for an engine that only plans */
    struct need lender;   /* an RPC server that holds nothing yet */
    char rpc_runtime[96]; /* the same on hosts that can share a model */
};

/* ---- A model ---- */

/* NAN is unset. A job's value wins over the model's settings, and those over the GGUF's. */
struct engine_sampling {
    double temperature, top_k, top_p, min_p;
    double repeat_penalty, repeat_last_n, presence_penalty, frequency_penalty;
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

/* What a stopping engine does with its conversations. */
enum engine_stop_mode {
    ENGINE_STOP_MODE_DROP,
    ENGINE_STOP_MODE_SAVE,
    ENGINE_STOP_MODE_FLUSH, /* saves, and waits for the disk: a cgroup is charged for dirty pages */
    ENGINE_STOP_MODE_COUNT
};

/* A message of the engine's log that starts with this goes into the daemon's at the same level. */
#define ENGINE_NOTICE "notice: "

/* In the tuning fields, 0 and NULL leave the choice to the engine or the GGUF. */
struct engine_options {
    const char *path; /* the GGUF, or the first part of a split one */
    enum engine_backend backend;
    const char *pci; /* "" for the backend's only or best device */
    int32_t context;
    int32_t min_context; /* 0: never smaller than `context` */
    int32_t parallel;
    bool kv_per_slot;
    const char *kv_type; /* a ggml type name, such as "f16" or "q8_0" */
    int32_t batch_size, ubatch_size, threads, threads_batch;
    bool direct_io;              /* read the weights past the page cache */
    const char *flash_attention; /* "auto", "on" or "off" */
    const char *rope_scaling;    /* "auto", "none", "linear" or "yarn" */
    double rope_freq_base, rope_freq_scale;
    int32_t yarn_orig_context;
    const char *pooling;    /* "auto", "mean", "cls", "last" or "rank"; any but "auto" embeds */
    const char *draft_path; /* NULL, or a model that drafts for this one */
    int32_t max_draft;      /* 0: no speculation */
    struct engine_sampling sampling;
    struct engine_saving saving;
    struct engine_split split;
    /* Not NULL: no model, but an RPC server on this IPv4 address. It is started with any
     * load_context but 0, and its engine_model has only `rpc_port`. */
    const char *lend_address;
};

/* A peer's part of a split model. */
struct engine_share {
    int64_t layers;
    int64_t stored_bytes; /* weights and KV */
    int64_t compute_bytes;
    struct need total;
};

/* What one context size takes on this host. The parts add up to `total`. */
struct engine_plan_step {
    int32_t context;
    struct need total;
    struct need weights, kv, compute;
    struct need overhead; /* what a dry run misses: process, runtime, logits, caches */
    struct engine_share shares[ENGINE_PEERS_MAX];
};

/* Largest first: the wanted context, its halves down to 2,048, and min_context in its place. */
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
    struct need buffers;       /* allocated now */
    const char *chat_template; /* "" where the GGUF has none */
    const char *tool_template; /* its "tool_use" variant, or "" */
    const char *bos_token, *eos_token;
    int32_t rpc_port;
};

/* What brings a vector to unit length; 0 for one of zeros. */
double engine_unit_scale(const float *values, size_t count);

/* ---- A job: one request, on a socket of its own ---- */

struct text_span {
    uint32_t start_bytes, end_bytes;
};

/* Either text or tokens. */
struct engine_prompt {
    const char *text;
    size_t text_bytes;
    /* Ascending and disjoint. Control-token text that touches one of them stays text. */
    const struct text_span *literals;
    size_t literal_count;
    const int32_t *tokens;
    size_t token_count;
};

struct engine_bias {
    int32_t token;
    float bias; /* -100 or less bans the token */
};

struct engine_job {
    enum engine_task task;
    /* Text gets the model's BOS and EOS, where it uses them and the text does not have them.
     * To rerank, the first prompt is the query, and result i is for prompt i + 1. */
    const struct engine_prompt *prompts;
    size_t prompt_count;

    /* The rest is for ENGINE_TASK_GENERATE. Result index = prompt index x choices + choice. */
    int32_t choices;
    int32_t max_tokens; /* -1: until the context is full */
    struct engine_sampling sampling;
    bool has_seed;
    uint64_t seed;
    bool ignore_eos;
    bool show_control; /* control tokens appear as their text; the one that ends never does */
    bool echo;         /* the prompt comes first, with log-probabilities if those are asked for */
    int32_t top_logprobs; /* -1: no log-probabilities */
    const char *const *stops;
    size_t stop_count;
    const struct engine_bias *biases;
    size_t bias_count;
    const char *grammar;       /* GBNF from the rule "root", or NULL */
    const char *grammar_after; /* NULL, or text after which the grammar starts to bind */
};

struct engine_candidate {
    const char *piece; /* raw bytes: may be part of a character */
    size_t piece_bytes;
    float logprob; /* NAN for a prompt's first token */
};

struct engine_logprob {
    struct engine_candidate chosen;
    const struct engine_candidate *top;
    size_t top_count;
};

enum engine_finish {
    ENGINE_FINISH_END,    /* the model ended its turn */
    ENGINE_FINISH_STOP,   /* a stop string matched */
    ENGINE_FINISH_LENGTH, /* max_tokens, or the context is full */
    ENGINE_FINISH_COUNT
};

/* A job's events: ACCEPTED, then TEXT and one FINISH for each result (or one VECTOR), then DONE.
 * FAILED ends it at any point. */
enum engine_event_kind {
    ENGINE_EVENT_ACCEPTED, /* every prompt is tokenized and fits */
    ENGINE_EVENT_TEXT,
    ENGINE_EVENT_FINISH,
    ENGINE_EVENT_VECTOR,
    ENGINE_EVENT_DONE,
    ENGINE_EVENT_FAILED,
    ENGINE_EVENT_KIND_COUNT
};

struct engine_event {
    enum engine_event_kind kind;
    int32_t index;         /* TEXT, FINISH, VECTOR: which result */
    int32_t prompt_tokens; /* ACCEPTED: of all prompts; FAULT_TOO_LONG: of the one at fault */
    union {
        struct {
            const char *text; /* valid UTF-8 without NUL; may be "" beside log-probabilities */
            size_t text_bytes;
            const struct engine_logprob *logprobs;
            size_t logprob_count;
        } text;
        struct {
            enum engine_finish reason;
            int32_t stop_index; /* ENGINE_FINISH_STOP: which of the job's stops */
            int32_t cached_tokens, prefilled_tokens, generated_tokens;
            int32_t drafted_tokens, accepted_tokens;
            double prefill_ms, generate_ms;
        } finish;
        struct {
            const float *values; /* a unit-length embedding, or one relevance score */
            size_t count;
        } vector;
        struct fault failed;
    };
};

#endif
